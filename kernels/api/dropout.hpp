#pragma once

#include <cstdint>

#include "kernels/api/backend.hpp"

namespace peftrun::kernels {

// y = x * (1 / (1 - probability)) where kernels/dropout_mask.hpp keeps the element, else 0; with `accumulate`
// that is added to y. The same call on a gradient is the backward pass. x may be y.
struct Dropout {
  Type type;
  const void* x;             // [rows, width]
  const uint64_t* row_keys;  // [rows]
  uint64_t module_key;
  float probability;  // In [0, 1).
  bool accumulate;
  int64_t rows;
  int64_t width;
  void* y;  // [rows, width]
};

}  // namespace peftrun::kernels
