#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "config/values/quantization.hpp"

namespace peftrun {

struct DistillConfig {
  std::optional<std::string> teacher;
  std::optional<std::string> teacher_revision;
  std::optional<std::string> teacher_adapter;
  std::optional<Quantization> teacher_quantization;
  double temperature{};
  std::optional<double> sampling_temperature;
  double beta{};
  double on_policy{};
  int64_t max_tokens{};
  int64_t top_k{};
  double top_p{};
};

}  // namespace peftrun
