#pragma once

#include <optional>
#include <string>

#include "data/load.hpp"
#include "report/metrics.hpp"
#include "run/run_info.hpp"

namespace peftrun {

// The adapter's README.md, with the front matter that the Hugging Face Hub reads.
std::string model_card(const RunInfo& info, const Datasets& data, const AdapterSpec& saved,
                       const RunResult& result);

// The shell command that prompts the result as it was trained.
std::string generate_command(const RunInfo& info, const std::string& adapter,
                             const std::optional<std::string>& prompt);

}  // namespace peftrun
