#pragma once

#include <vector>

#include "kernels/api/packed_matrix.hpp"
#include "quant/codec.hpp"

// Codes by rows, and a scale for each group of WeightFormat::groups; kernels/api/packed_matrix.hpp has the
// exact rules. Only checkpoints bring these, so they cannot quantize.
namespace peftrun {

namespace codecs {
extern const Codec kFp8;            // E4M3.
extern const Codec kMxfp4;          // E2M1, with powers of two as scales.
extern const Codec kNvfp4;          // E2M1, with E4M3 scales under one float32 scale.
extern const Codec kInt4;           // Unsigned, less a zero point.
extern const Codec kGroupwiseInt8;  // The same.
}  // namespace codecs

kernels::CodeType code_type(const Codec& codec);

// The value of each code: 16 or 256 floats.
std::vector<float> code_values(kernels::CodeType type);

// Typed views of a group-wise weight's bytes. Those that its GroupLayout lacks are undefined.
struct GroupwiseViews {
  Tensor codes;          // Bytes, [rows, ceil(columns * bits / 8)]
  Tensor scales;         // [ceil(rows / group rows), ceil(columns / group columns)]
  Tensor scale_levels;   // [256]
  Tensor zero_points;    // Bytes, shaped as the scales.
  Tensor column_groups;  // Int32, [columns]

  static GroupwiseViews of(const WeightFormat& format, const Tensor& bytes);

  // The scales' values, in float32.
  Tensor float_scales() const;
  // The weights in float32, from views on the host.
  Tensor dequantize(const WeightFormat& format) const;
};

}  // namespace peftrun
