#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace peftrun {

struct DistillConfig {
  std::optional<std::string> teacher;
  std::optional<std::string> teacher_revision;
  std::optional<std::string> teacher_adapter;
  double temperature{};
  double beta{};
  double on_policy{};
  int64_t max_tokens{};
  int64_t top_k{};
  double top_p{};
};

}  // namespace peftrun
