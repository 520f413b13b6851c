#pragma once

#include "model/sublayer.hpp"

namespace peftrun {

struct AttentionConfig {
  int64_t hidden = 0;
  AttentionShape shape;
  AttentionRule rule;
  size_t rope = 0;  // An index into ModelSpec::ropes, if there are any.

  LayerNames qkv{"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"};
  std::string out = "self_attn.o_proj";
  Bias qkv_bias;
  Bias out_bias;
  bool qk_norm = false;      // self_attn.q_norm and k_norm, on each head.
  bool qkv_by_head = false;  // The fused rows are [head][q, k, v], not [q, k, v][head].
};

// Causal multi-head or grouped-query attention.
class Attention final : public Mixer {
 public:
  Attention(BlockParameters& parameters, AttentionConfig config);

  Tensor forward(const Tensor& x, const BlockCall& call) const override;
  std::unique_ptr<Cache> new_cache() const override;
  int64_t cache_elements(int64_t tokens) const override;
  Flops flops() const override;
  void count_memory(const BlockParameters& parameters, MemoryLedger& ledger) const override;

 private:
  Tensor attend_with_caches(const Tensor& qkv, const RotaryTable& rotary, const BlockCall& call) const;

  AttentionConfig config_;
  int64_t layer_;
  int64_t q_width_;
  int64_t kv_width_;
  BlockParameters::Handle qkv_;
  std::vector<BlockParameters::Handle> qk_norms_;
  BlockParameters::Handle out_;
};

}  // namespace peftrun
