#pragma once

#include <cstdint>

#include "kernels/api/backend.hpp"

namespace peftrun::kernels {

// DoRA's combine: copies y to `unscaled`, then y[r, c] *= scale[c].
struct ScaleColumns {
  Type type;
  void* y;  // [rows, width] with rows `stride` apart
  int64_t stride;
  const float* scale;  // [width]
  int64_t rows;
  int64_t width;
  void* unscaled;  // [rows, width], or null
};

constexpr int64_t kScaleGradRows = 64;

// unscaled_grad = y_grad * scale. Row k of `scale_grad_parts` is the sum of y_grad * unscaled over rows
// [64 k, 64 k + 64); the caller adds the parts up, so no atomic addition makes the result vary.
struct ScaleColumnsBackward {
  Type type;
  const void* y_grad;  // [rows, width] with rows `stride` apart
  int64_t stride;
  const void* unscaled;  // [rows, width]
  const float* scale;
  int64_t rows;
  int64_t width;
  void* unscaled_grad;      // [rows, width] with rows `stride` apart
  float* scale_grad_parts;  // [ceil(rows / 64), width]
};

}  // namespace peftrun::kernels
