#pragma once

#include "kernels/api/convolution.hpp"

namespace peftrun::kernels {

// LFM2's short convolution between two gates. Each row of `x` is B, C and u side by side, and
// y[t] = C[t] * (bias + the sum over j of weight[j] * B[t - j] * u[t - j]), within t's sequence.
struct GatedConvolutionInputs {
  const void* x;              // [rows, 3 * width]
  const float* weight;        // [taps, width], by how many rows they look back.
  const float* bias;          // [width], or null
  const int32_t* boundaries;  // [sequences + 1], from 0 to `rows`.
  int64_t sequences;
  int64_t taps;
};

struct GatedConvolve {
  Type type;
  GatedConvolutionInputs in;
  int64_t rows;
  int64_t width;
  void* y;  // [rows, width]
};

// The weight and the bias are frozen.
struct GatedConvolveBackward {
  Type type;
  GatedConvolutionInputs in;
  int64_t rows;
  int64_t width;
  const void* y_grad;
  void* x_grad;
};

}  // namespace peftrun::kernels
