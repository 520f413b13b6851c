#pragma once

#include "device/compute.hpp"
#include "kernels/activations.hpp"

namespace peftrun {

using kernels::Activation;

// If `gated`, x is [tokens, 2 * width], gates first, and the result f(gate) * up. Otherwise it is f(x).
Tensor activate(const Tensor& x, Activation activation, bool gated, const Compute& compute);

}  // namespace peftrun
