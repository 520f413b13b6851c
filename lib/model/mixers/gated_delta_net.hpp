#pragma once

#include <optional>

#include "model/mixers/causal_convolution.hpp"
#include "ops/recurrent/delta_rule.hpp"

namespace peftrun {

struct DeltaNetConfig {
  int64_t hidden = 0;
  int64_t key_heads = 0;
  int64_t value_heads = 0;  // A multiple of key_heads.
  int64_t key_size = 0;     // Of a head.
  int64_t value_size = 0;
  int64_t conv_width = 0;
  bool doubles_beta = false;          // Up to 2, a token can reverse a direction of the state.
  std::optional<float> norm_epsilon;  // If it is not the model's.
  // OLMo's names: q_proj, k_proj, v_proj, g_proj, b_proj, a_proj, three convolutions, o_norm and o_proj.
  bool has_separate_layers = false;
  // in_proj_qkvz and in_proj_ba, with rows grouped by key head, in place of in_proj_qkv, in_proj_z, in_proj_b
  // and in_proj_a.
  bool fused_by_head = false;
  bool sigmoid_gate = false;  // On the norm's output, in place of SiLU.
};

// A causal convolution, the gated delta rule and a gated norm, under `linear_attn`.
class GatedDeltaNet final : public Mixer {
 public:
  GatedDeltaNet(BlockParameters& parameters, const DeltaNetConfig& config);

  const DeltaNetConfig& config() const { return config_; }
  Tensor forward(const Tensor& x, const BlockCall& call) const override;
  CacheShape cache_shape() const override;
  Flops flops() const override;
  void count_memory(const BlockParameters& parameters, MemoryLedger& ledger) const override;

 private:
  struct Projections {
    Tensor qkv;
    Tensor z;  // The norm's gate.
    Tensor b;  // Gives beta,
    Tensor a;  // and this the decay.
  };

  Projections project(const Tensor& x, const BlockCall& call) const;
  // The convolution and the delta rule, whose output is left for the next op to count. `ahead` exists beside
  // them on the way forward, and `back` on the way back.
  void count_recurrence(MemoryLedger& ledger, const Cost& ahead, const Cost& back) const;

  DeltaNetConfig config_;
  DeltaShape shape_;
  BlockParameters::Handle in_;
  std::optional<BlockParameters::Handle> gates_;  // Separate layers for b and a.
  CausalConvolution convolution_;
  RecurrentState state_;
  BlockParameters::Handle a_log_;
  BlockParameters::Handle dt_bias_;
  BlockParameters::Handle norm_;
  BlockParameters::Handle out_;
};

}  // namespace peftrun
