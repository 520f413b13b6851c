#pragma once

#include <string>

#include "train/job.hpp"
#include "train/metrics.hpp"

namespace peftrun {

// The adapter's README.md, with the front matter that the Hugging Face Hub reads.
std::string model_card(const Job& job, const AdapterSpec& saved, const History& history);

// The command that prompts the result as it was trained. `adapter` is a word for the shell.
std::string generate_command(const Job& job, const std::string& adapter);

}  // namespace peftrun
