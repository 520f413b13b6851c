#pragma once

#include "quant/codec.hpp"

namespace peftrun {

namespace codecs {
extern const Codec kInt8;  // 8-bit codes, and a float32 scale for each row.
}

// Typed views of a weight in row-wise int8, as bitsandbytes stores it. Only weights are quantized, never
// activations.
struct Int8Views {
  Tensor codes;   // [rows, columns]
  Tensor scales;  // [rows]: each row's largest magnitude.

  static Int8Views of(const WeightFormat& format, const Tensor& bytes);
  Int8Views rows(int64_t first, int64_t count) const {
    return {codes.narrow(0, first, count), scales.narrow(0, first, count)};
  }

  // In float32, from views on the host.
  Tensor dequantize() const;
};

}  // namespace peftrun
