#pragma once

#include "device/compute.hpp"
#include "kernels/activations.hpp"

namespace peftrun {

using kernels::Activation;
using kernels::SwigluClamp;

// If `gated`, x is [tokens, 2 * width], gates first, and the result f(gate) * up. Otherwise it is f(x).
Tensor activate(const Tensor& x, Activation activation, bool gated, const Compute& compute);

// coefficients: float32 [4], the fields of kernels::XieluCoefficients. They get no gradient.
Tensor xielu(const Tensor& x, const Tensor& coefficients, const Compute& compute);

// Clamps the x of a gated SiLU, so that SiLU's result is at most `limit`, and `up` is within it either way.
Tensor limit_swiglu_inputs(const Tensor& x, double limit);

// x: [tokens, 2 * width], gates and ups in turn.
Tensor clamped_swiglu(const Tensor& x, SwigluClamp clamp, const Compute& compute);

}  // namespace peftrun
