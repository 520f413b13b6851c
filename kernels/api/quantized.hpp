#pragma once

#include <cstdint>

#include "kernels/api/backend.hpp"
#include "kernels/code_books.hpp"

namespace peftrun::kernels {

// Each block's scale is its largest magnitude; NaN or infinity in a block makes it non-finite. A weight's
// code is the book's ascending[n], where n midpoints lie strictly below weight * (1 / scale). A block of
// zeros has scale 0 and codes 0. The first of two weights is the high nibble; a spare last nibble is 0.
struct Quantize4Bit {
  Type type;
  const void* weights;  // [count]
  int64_t count;
  uint8_t* codes;  // [ceil(count / 2)]
  float* scales;   // [ceil(count / 64)]
  CodeBook book = CodeBook::kNf4;
};

// weight[i] = level[code[i]] * scale[i / 64]. With `scale_codes`, the scales are themselves quantized:
// scale[b] = scale_levels[scale_codes[b]] * scales[b / 256] + *scale_offset, the product rounded before the
// sum.
struct Dequantize4Bit {
  Type type;
  const uint8_t* codes;
  const float* scales;
  const uint8_t* scale_codes;  // [ceil(count / 64)], or null
  const float* scale_levels;   // [256]
  const float* scale_offset;   // [1]
  int64_t count;
  void* weights;  // [count]
  CodeBook book = CodeBook::kNf4;
};

// weight[r, c] = code[r, c] * (scale[r] * (1 / 127)), each product rounded to float32.
struct DequantizeInt8 {
  Type type;
  const int8_t* codes;  // [rows, width]
  const float* scales;  // [rows]
  int64_t rows;
  int64_t width;
  void* weights;  // [rows, width]
};

}  // namespace peftrun::kernels
