#pragma once

#include <cstdint>

#include "kernels/api/backend.hpp"

namespace peftrun::kernels {

// s = x + residual, rounded and stored in `sum`; without a residual s = x, and `sum` is not written.
// y = (s - m) * inverse_rms * (weight + weight_offset) + bias, where inverse_rms = 1 / sqrt(mean((s - m)^2) +
// epsilon). With `mean` it is LayerNorm, and m is the row's mean; without, it is RMSNorm, and m is 0.
struct Norm {
  Type type;
  const void* x;         // [rows, width]
  const void* residual;  // [rows, width], or null
  const void* weight;    // [groups, width]
  const void* bias;      // [width], or null
  float weight_offset;
  float epsilon;
  int64_t rows;
  int64_t width;
  void* sum;           // [rows, width]
  void* y;             // [rows, width]
  float* inverse_rms;  // [rows]
  float* mean;         // [rows], or null
  int64_t groups = 1;  // Row r takes row r % groups of the weight.
};

// The gradient of s: that through y, plus `sum_grad`. The weight is frozen.
struct NormBackward {
  Type type;
  const void* y_grad;    // [rows, width]
  const void* sum_grad;  // [rows, width], or null
  const void* sum;       // [rows, width]: s
  const void* weight;
  float weight_offset;
  const float* inverse_rms;
  const float* mean;  // Or null.
  int64_t rows;
  int64_t width;
  void* x_grad;  // [rows, width]
  int64_t groups = 1;
};

}  // namespace peftrun::kernels
