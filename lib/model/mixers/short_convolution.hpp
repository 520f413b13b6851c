#pragma once

#include "model/mixers/recurrent_state.hpp"
#include "model/sublayer.hpp"

namespace peftrun {

struct ShortConvolutionConfig {
  int64_t hidden = 0;
  int64_t taps = 0;
  bool has_bias = false;  // In both linear layers and in the convolution.
};

// LFM2's mixer, under `conv`: a frozen, causal, depthwise convolution between two gates.
class ShortConvolution final : public Mixer {
 public:
  ShortConvolution(BlockParameters& parameters, const ShortConvolutionConfig& config);

  const ShortConvolutionConfig& config() const { return config_; }
  Tensor forward(const Tensor& x, const BlockCall& call) const override;
  CacheShape cache_shape() const override { return {.state_elements = config_.taps * config_.hidden}; }
  Flops flops() const override {
    return {Flops::kPerFrozenWeight * config_.hidden * (4 * config_.hidden + config_.taps)};
  }
  void count_memory(const BlockParameters& parameters, MemoryLedger& ledger) const override;

 private:
  // projected: [places, 3 * hidden]. Returns [places, hidden].
  Tensor convolve(const Tensor& projected, const BlockCall& call) const;

  ShortConvolutionConfig config_;
  RecurrentState window_;
  BlockParameters::Handle in_;
  BlockParameters::Handle weight_;
  BlockParameters::Handle bias_;
  BlockParameters::Handle out_;
};

}  // namespace peftrun
