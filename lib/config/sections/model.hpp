#pragma once

#include <string>
#include <vector>

#include "config/values/devices.hpp"
#include "config/values/quantization.hpp"

namespace peftrun {

struct ModelConfig {
  std::string path;
  std::string revision;
  Quantization quantization{};
  bool double_quant{};
  Precision dtype{};
  std::vector<std::string> base_adapters;
};

}  // namespace peftrun
