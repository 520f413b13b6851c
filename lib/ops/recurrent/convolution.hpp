#pragma once

#include "kernels/api/convolution.hpp"
#include "ops/attention/attention.hpp"

namespace peftrun {

using kernels::kConvolutionTaps;

// The frozen parameters of a depthwise convolution, in float32.
struct ConvolutionFilter {
  Tensor weight;          // [channels, taps]
  Tensor bias;            // [channels], or undefined.
  bool activates = true;  // Whether SiLU follows.
};

// A causal depthwise convolution within each sequence, of at most kConvolutionTaps. x and the result:
// [tokens, channels].
Tensor causal_convolution(const Tensor& x, const ConvolutionFilter& filter, const Sequences& sequences,
                          const Compute& compute);

// The same for the newest token of each sequence. windows: [sequences, taps, channels], oldest first. Returns
// [sequences, channels].
Tensor convolve_windows(const Tensor& windows, const ConvolutionFilter& filter);

}  // namespace peftrun
