#pragma once

#include <cuda_runtime.h>

#include "kernels/activations.hpp"

// Functions of one number, each with its derivative.
namespace peftrun::kernels::cuda {

struct Sigmoid {
  float value;
  float complement;  // 1 - value, without cancellation.
};

__device__ inline Sigmoid sigmoid(float x) {
  const float decay = expf(-fabsf(x));
  const float larger = __fdividef(1, 1 + decay);  // Within 2 ulp for a divisor in [1, 2].
  const float smaller = decay * larger;
  return {x < 0 ? smaller : larger, x < 0 ? larger : smaller};
}

struct Curve {
  float value;
  float derivative;
};

// cap tanh(x / cap), or x for a cap of 0.
__device__ inline Curve capped(float x, float cap) {
  if (cap == 0) return {x, 1};
  const Sigmoid s = sigmoid(x * (2 / cap));
  return {(s.value - s.complement) * cap, 4 * s.value * s.complement};
}

__device__ inline Curve activated(float x, Activation activation) {
  if (activation == Activation::kReluSquared) {
    const float p = x < 0 ? 0 : x;
    return {p * p, 2 * p};
  }
  if (activation == Activation::kGelu) {
    constexpr float kInverseRootTwo = 0.707106781F;
    constexpr float kPeakDensity = 0.39894228F;
    const float p = erfcf(-x * kInverseRootTwo) / 2;
    return {x * p, p + x * kPeakDensity * expf(-x * x / 2)};
  }
  const bool is_silu = activation == Activation::kSilu;
  const Sigmoid s = sigmoid(is_silu ? x : x * (kGeluLinear + kGeluCubic * x * x));
  const float value = x * s.value;
  return {value, s.value + value * s.complement * (is_silu ? 1 : kGeluLinear + 3 * kGeluCubic * x * x)};
}

}  // namespace peftrun::kernels::cuda
