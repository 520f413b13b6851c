#pragma once

#include <array>
#include <cstddef>

namespace peftrun {

enum class Quantization { kNf4, kFp4, kInt8, kNone };

// As model.quantization spells them, in the enum's order.
constexpr std::array kQuantizationNames{"nf4", "fp4", "int8", "none"};
constexpr const char* name_of(Quantization quantization) {
  return kQuantizationNames.at(static_cast<size_t>(quantization));
}

}  // namespace peftrun
