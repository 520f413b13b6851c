#pragma once

#include <optional>
#include <string>

#include "train/job.hpp"
#include "train/metrics.hpp"

namespace peftrun {

// The adapter's README.md, with the front matter that the Hugging Face Hub reads.
std::string model_card(const Job& job, const AdapterSpec& saved, const History& history);

// The shell command that prompts the result as it was trained.
std::string generate_command(const Job& job, const std::string& adapter,
                             const std::optional<std::string>& prompt);

}  // namespace peftrun
