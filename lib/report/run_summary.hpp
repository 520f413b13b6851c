#pragma once

#include <string>

#include "data/load.hpp"
#include "report/metrics.hpp"
#include "run/run_info.hpp"

namespace peftrun {

// What `peftrun train` prints once the adapter is saved.
std::string run_summary(const RunInfo& info, const RunResult& result, at::Device device);

// Lines for where the `saved` adapter is clearly worse than another step's, or than the start; mostly none.
std::string advice_on_steps(const RunInfo& info, const History& history, const EvalMetrics& saved);

// The commands that a user is likely to want next.
std::string next_commands(const RunInfo& info, const Datasets& data, const Placement& placement);

}  // namespace peftrun
