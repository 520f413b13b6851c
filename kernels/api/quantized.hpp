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

}  // namespace peftrun::kernels
