#pragma once

#include "kernels/api/convolution.hpp"
#include "ops/attention/attention.hpp"

namespace peftrun {

using kernels::kConvolutionTaps;

// SiLU of a causal depthwise convolution within each sequence. x and the result: [tokens, channels]. The
// weight is frozen, float32 and [channels, taps], with at most kConvolutionTaps.
Tensor causal_convolution(const Tensor& x, const Tensor& weight, const Sequences& sequences,
                          const Compute& compute);

// The same for the newest token of each sequence. windows: [sequences, taps, channels], oldest first. Returns
// [sequences, channels].
Tensor convolve_windows(const Tensor& windows, const Tensor& weight);

}  // namespace peftrun
