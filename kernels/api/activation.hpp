#pragma once

#include <cstdint>

#include "kernels/activations.hpp"
#include "kernels/api/backend.hpp"

namespace peftrun::kernels {

// y = f(gate) * up if `gated`, where a row of x holds its gates and then its ups. Otherwise y = f(x).
struct Activate {
  Type type;
  Activation activation;
  bool gated;
  const void* x;  // [rows, 2 * width] if gated, else [rows, width]
  int64_t rows;
  int64_t width;
  void* y;  // [rows, width]
};

struct ActivateBackward {
  Type type;
  Activation activation;
  bool gated;
  const void* y_grad;  // [rows, width]
  const void* x;
  int64_t rows;
  int64_t width;
  void* x_grad;  // Like x.
};

// A row of x holds gates and ups in turn. NaN stays NaN.
struct ClampedSwiglu {
  Type type;
  SwigluClamp clamp;
  const void* x;  // [rows, 2 * width]
  int64_t rows;
  int64_t width;
  void* y;  // [rows, width]
};

// A value beyond its limit has no gradient; one at the limit has.
struct ClampedSwigluBackward {
  Type type;
  SwigluClamp clamp;
  const void* y_grad;  // [rows, width]
  const void* x;
  int64_t rows;
  int64_t width;
  void* x_grad;  // Like x.
};

}  // namespace peftrun::kernels
