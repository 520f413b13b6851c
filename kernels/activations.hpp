#pragma once

namespace peftrun::kernels {

// Each is f(x) = x p(x).
enum class Activation {
  kSilu,         // p = sigmoid(x)
  kGelu,         // p = the normal distribution function, within 1e-6.
  kGeluTanh,     // p = sigmoid(kGeluLinear x + kGeluCubic x^3), which is the usual form with tanh.
  kReluSquared,  // p = max(x, 0)
};
constexpr float kGeluLinear = 1.59576912F;  // sqrt(8 / pi)
constexpr float kGeluCubic = 0.044715F * kGeluLinear;

// gpt-oss's: with g = min(gate, limit) and u = up clamped to [-limit, limit], (u + 1) g sigmoid(alpha g).
struct SwigluClamp {
  float alpha;
  float limit;
};

}  // namespace peftrun::kernels
