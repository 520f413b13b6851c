#pragma once

#include <string>

#include "train/job.hpp"
#include "train/metrics.hpp"

namespace peftrun {

// What a run has come to.
std::string run_summary(const Job& job, const History& history);

// The commands that try out the finished run, merge it and show its curves, ready to be pasted.
std::string next_commands(const Job& job);

}  // namespace peftrun
