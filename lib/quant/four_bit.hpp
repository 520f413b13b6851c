#pragma once

#include "device/compute.hpp"
#include "kernels/code_books.hpp"
#include "quant/weight_format.hpp"

// NF4 and FP4 as bitsandbytes defines them; kernels/api/quantized.hpp has the exact rules.
namespace peftrun {

constexpr int64_t kScaleLevelCount = 256;

kernels::CodeBook code_book(WeightEncoding encoding);

// Typed views of a 4-bit weight's bytes. The scale_ views are undefined without double quantization.
struct FourBitViews {
  kernels::CodeBook book;
  Tensor codes;
  Tensor scales;
  Tensor scale_codes;
  Tensor scale_levels;
  Tensor scale_offset;

  static FourBitViews of(const WeightFormat& format, const Tensor& bytes);
};

// weights: [count], codes: [ceil(count / 2)], scales: [ceil(count / 64)].
void quantize_4bit(const Tensor& weights, const Tensor& codes, const Tensor& scales, kernels::CodeBook book,
                   const Compute& compute);

// Double quantization of a whole weight's block scales.
void quantize_scales(const Tensor& scales, const FourBitViews& packed);

// Fills the contiguous `weights`.
void dequantize_4bit(const FourBitViews& packed, const Tensor& weights, const Compute& compute);

}  // namespace peftrun
