#pragma once

#include "ops/recurrent/convolution.hpp"

namespace peftrun {

// C * causal_convolution(B * u). x: [tokens, 3 * channels], with B, C and u side by side. The filter may have
// any number of taps, and does not activate. Returns [tokens, channels].
Tensor gated_convolution(const Tensor& x, const ConvolutionFilter& filter, const Sequences& sequences,
                         const Compute& compute);

}  // namespace peftrun
