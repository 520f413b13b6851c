#pragma once

#include "model/mixers/recurrent_state.hpp"
#include "model/sublayer.hpp"

namespace peftrun {

struct NgramInjectionConfig {
  int64_t hidden = 0;
  int64_t streams = 0;
  int64_t embedding = 0;  // The width of a token's rows together.
  int64_t table = 0;      // In BatchContext::ngram_rows.
  int64_t taps = 0;       // At most kConvolutionTaps.
  int64_t dilation = 0;
};

// Qwen4's `ple`, a BlockLayout::residual_mixer. A token's n-gram rows give a value, which each stream gates
// by how well it agrees with a key of its own. A dilated causal convolution of the result is added to it.
class NgramInjection final : public Mixer {
 public:
  NgramInjection(BlockParameters& parameters, const NgramInjectionConfig& config);

  // x and the result: [tokens, streams * hidden].
  Tensor forward(const Tensor& x, const BlockCall& call) const override;
  CacheShape cache_shape() const override { return {.state_elements = reach() * width_}; }
  Flops flops() const override {
    return {Flops::kPerFrozenWeight * config_.embedding * (width_ + config_.hidden)};
  }
  void count_memory(const BlockParameters& parameters, MemoryLedger& ledger) const override;

 private:
  int64_t reach() const { return (config_.taps - 1) * config_.dilation + 1; }
  Tensor gated_values(const Tensor& x, const BlockCall& call) const;
  // x and the result: [places, streams * hidden].
  Tensor convolve(const Tensor& x, const BlockCall& call) const;

  NgramInjectionConfig config_;
  int64_t width_;  // Of all streams.
  BlockParameters::Handle projections_;
  BlockParameters::Handle key_norm_;
  BlockParameters::Handle query_norm_;
  BlockParameters::Handle convolution_norm_;
  BlockParameters::Handle filter_;
  RecurrentState window_;
};

}  // namespace peftrun
