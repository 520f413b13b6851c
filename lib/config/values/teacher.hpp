#pragma once

#include <optional>
#include <string>

#include "config/values/quantization.hpp"

namespace peftrun {

// A frozen model whose distribution is learned. What is unset is as the student's base has it.
struct TeacherConfig {
  std::optional<std::string> path;
  std::optional<std::string> revision;
  std::optional<std::string> adapter;
  std::optional<Quantization> quantization;
  double beta = 1;  // Of the divergence from it.
};

}  // namespace peftrun
