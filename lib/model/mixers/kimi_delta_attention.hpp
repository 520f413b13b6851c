#pragma once

#include <optional>

#include "model/mixers/causal_convolution.hpp"
#include "ops/recurrent/delta_rule.hpp"

namespace peftrun {

struct KimiDeltaConfig {
  int64_t hidden = 0;
  int64_t heads = 0;
  int64_t head_size = 0;
  int64_t conv_width = 0;
  // f_a_proj and f_b_proj give the decay through a bottleneck as wide as a head, and g_a_proj and g_b_proj
  // the output's gate. Otherwise f_proj and g_proj do.
  bool has_bottlenecks = true;
  // With z = f + dt_bias and A = exp(A_log), a log-decay is -A softplus(z), or this times sigmoid(A z).
  std::optional<double> least_log_decay;
};

// Kimi Delta Attention (KDA), under `self_attn`: causal convolutions, the delta rule with a decay for each
// channel, and a norm behind a sigmoid gate.
class KimiDeltaAttention final : public Mixer {
 public:
  KimiDeltaAttention(BlockParameters& parameters, const KimiDeltaConfig& config);

  const KimiDeltaConfig& config() const { return config_; }
  Tensor forward(const Tensor& x, const BlockCall& call) const override;
  CacheShape cache_shape() const override;
  Flops flops() const override;
  void count_memory(const BlockParameters& parameters, MemoryLedger& ledger) const override;

 private:
  using Handle = BlockParameters::Handle;

  // f: [tokens, width]. Returns float32 [tokens, heads, head_size].
  Tensor log_decay(const Tensor& f, const BlockCall& call) const;

  KimiDeltaConfig config_;
  DeltaShape shape_;
  int64_t width_;       // Of all heads.
  int64_t gate_width_;  // Of the first layer for f, and of that for g.
  CausalConvolution convolution_;
  RecurrentState state_;
  Handle gates_;  // Those two around b_proj.
  std::optional<Handle> widen_f_;
  Handle a_log_;
  Handle dt_bias_;
  Handle qkv_;
  Handle norm_;
  std::optional<Handle> widen_g_;
  Handle out_;
};

}  // namespace peftrun
