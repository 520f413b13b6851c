#pragma once

#include "model/mixers/recurrent_state.hpp"
#include "model/sublayer.hpp"

namespace peftrun {

struct ConvolutionConfig {
  // Its Conv1d module, such as "linear_attn.conv1d", or several that take the channels in turn.
  LayerNames names;
  std::vector<int64_t> channels;  // Of each.
  int64_t taps = 0;               // At most kConvolutionTaps.
  bool has_bias = false;
  bool activates = true;  // Whether SiLU follows.
};

// A mixer's frozen, causal, depthwise convolution, with the window of inputs that generation keeps.
class CausalConvolution {
 public:
  CausalConvolution(BlockParameters& parameters, ConvolutionConfig config);

  // x and the result: [places, channels].
  Tensor forward(const Tensor& x, const BlockCall& call) const;
  int64_t state_elements() const { return config_.taps * channels_; }
  // For an x that nothing else keeps. `ahead` exists beside it on the way forward, and `back` on the way
  // back.
  void count_memory(MemoryLedger& ledger, const Cost& ahead, const Cost& back) const;

 private:
  ConvolutionConfig config_;
  int64_t channels_;
  std::vector<BlockParameters::Handle> weights_;
  std::vector<BlockParameters::Handle> biases_;
  RecurrentState window_;
};

}  // namespace peftrun
