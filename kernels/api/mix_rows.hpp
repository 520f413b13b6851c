#pragma once

#include <cstdint>

#include "kernels/api/backend.hpp"

namespace peftrun::kernels {

// Sums the outputs of each token's top-k experts: y[r] = the sum over k of weights[r, k] * x[places[r, k]].
// A negative place is skipped, and its weight's gradient is 0.
struct MixRows {
  Type type;
  const void* x;          // [the places that are not skipped, width]
  const int64_t* places;  // [rows, top_k]: each row of x once.
  const float* weights;   // [rows, top_k], or null for ones
  int64_t rows;
  int64_t top_k;
  int64_t width;
  void* y;  // [rows, width]
};

struct MixRowsBackward {
  Type type;
  const void* y_grad;  // [rows, width]
  const void* x;
  const int64_t* places;
  const float* weights;  // Not null.
  int64_t rows;
  int64_t top_k;
  int64_t width;
  void* x_grad;         // Like x.
  float* weights_grad;  // [rows, top_k]
};

}  // namespace peftrun::kernels
