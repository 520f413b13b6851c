#pragma once

#include "kernels/code_books.hpp"
#include "quant/codec.hpp"

// NF4 and FP4 as bitsandbytes defines them; quantized.hpp and packed_matrix.hpp in kernels/api have the exact
// rules.
namespace peftrun {

constexpr int64_t kScaleLevelCount = 256;

// 4-bit codes, and a float32 scale for each 64 weights. Where they are nested, which is double quantization,
// the scales are 8-bit codes too.
namespace codecs {
extern const Codec kNf4;
extern const Codec kNf4Nested;
extern const Codec kFp4;
extern const Codec kFp4Nested;
}  // namespace codecs

kernels::CodeBook code_book(const Codec& codec);

// Byte offsets within a 4-bit weight. The codes start at 0; the three scale_ sections are empty unless
// nested.
struct FourBitSections {
  int64_t blocks;
  int64_t scale_count;  // `blocks`, or a 256th of that when nested.
  int64_t scales;
  int64_t scale_codes;
  int64_t scale_levels;
  int64_t scale_offset;
  int64_t end;

  static FourBitSections of(const WeightFormat& format);
};

// Typed views of a 4-bit weight's bytes. The scale_ views are undefined without double quantization.
struct FourBitViews {
  kernels::CodeBook book;
  Tensor codes;
  Tensor scales;
  Tensor scale_codes;
  Tensor scale_levels;
  Tensor scale_offset;

  static FourBitViews of(const WeightFormat& format, const Tensor& bytes);

  // The first `count` weights in float32, from views on the host.
  Tensor dequantize(int64_t count) const;
};

}  // namespace peftrun
