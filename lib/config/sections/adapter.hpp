#pragma once

#include <cstdint>
#include <optional>

#include "config/values/adapters.hpp"

namespace peftrun {

struct AdapterConfig {
  AdapterType type{};
  int64_t rank{};
  double alpha{};
  double dropout{};
  bool rslora{};
  AdapterInit init{};
  double eva_rho{};
  Targets targets;
  std::vector<std::string> target_parameters;
  std::vector<std::string> modules_to_save;
  std::optional<std::string> init_from;
};

}  // namespace peftrun
