#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "config/values/scorers.hpp"

namespace peftrun {

struct EvalConfig {
  std::vector<ScorerConfig> scorers;
  int64_t max_tokens{};
  std::optional<int64_t> max_questions;  // 0 for a command that generates nothing.
  int64_t samples{};
};

}  // namespace peftrun
