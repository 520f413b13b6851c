#pragma once

#include <cstdint>

#include "kernels/api/backend.hpp"

// Reading and writing a residual of several streams, each of `width` features.
namespace peftrun::kernels {

// y[r] = the mean over s of sigmoid(gates[r, s]) * x[r, s].
struct MixStreams {
  Type type;
  const void* x;      // [rows, streams, width]
  const void* gates;  // Like x.
  int64_t rows;
  int64_t streams;  // Above 0.
  int64_t width;
  void* y;  // [rows, width]
};

struct MixStreamsBackward {
  Type type;
  const void* y_grad;  // [rows, width]
  const void* x;
  const void* gates;
  int64_t rows;
  int64_t streams;
  int64_t width;
  void* x_grad;  // Both are like x.
  void* gates_grad;
};

// y[r, s] = x[r, s] + weights[r, s] * update[r].
struct AddToStreams {
  Type type;
  const void* x;         // [rows, streams, width]
  const void* update;    // [rows, width]
  const float* weights;  // [rows, streams]
  int64_t rows;
  int64_t streams;
  int64_t width;
  void* y;  // Like x.
};

// The gradient of x is that of y.
struct AddToStreamsBackward {
  Type type;
  const void* y_grad;  // [rows, streams, width]
  const void* update;
  const float* weights;
  int64_t rows;
  int64_t streams;
  int64_t width;
  void* update_grad;    // [rows, width]
  float* weights_grad;  // [rows, streams]
};

}  // namespace peftrun::kernels
