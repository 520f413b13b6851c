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

// Apertus's: beta x, plus positive x^2 where x > 0, and otherwise plus negative (exp(min(x, epsilon)) - 1 -
// x).
struct XieluCoefficients {
  float positive;
  float negative;
  float beta;
  float epsilon;
};

struct Xielu {
  Type type;
  const XieluCoefficients* coefficients;  // Where x is.
  const void* x;                          // [rows, width]
  int64_t rows;
  int64_t width;
  void* y;  // Like x.
};

struct XieluBackward {
  Type type;
  const XieluCoefficients* coefficients;
  const void* y_grad;  // Like x.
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
