#pragma once

#include <optional>

#include "model/mixers/attention.hpp"
#include "model/mixers/head_gate.hpp"
#include "ops/attention/latent_attention.hpp"

namespace peftrun {

struct LatentAttentionConfig {
  int64_t hidden = 0;
  LatentShape shape;
  int64_t query_rank = 0;   // q_lora_rank. With 0, q_proj makes the queries in one step.
  int64_t latent_size = 0;  // kv_lora_rank
  double scale = 1;
  std::optional<size_t> rope;   // An index into ModelSpec::ropes. Unset for no rotation.
  bool adjacent_pairs = false;  // As LatentRule's.
  std::optional<QueryGrowth> query_growth;
  bool has_head_gate = false;
  Bias bias;                   // Of q_a_proj, kv_a_proj_with_mqa and o_proj.
  float norm_epsilon = 1e-6F;  // transformers does not give these two norms the model's.
};

// Multi-head latent attention. A token's keys and values are expanded from one narrow, normed latent, and its
// queries may be from another. Generation caches only the former, and the part of the key that all heads
// share.
class LatentAttention final : public Mixer {
 public:
  LatentAttention(BlockParameters& parameters, const LatentAttentionConfig& config);

  const LatentAttentionConfig& config() const { return config_; }
  Tensor forward(const Tensor& x, const BlockCall& call) const override;
  CacheShape cache_shape() const override;
  Flops flops() const override;
  void count_memory(const BlockParameters& parameters, MemoryLedger& ledger) const override;

 private:
  using Handle = BlockParameters::Handle;

  // Everything before o_proj.
  Tensor attend(const Tensor& x, const BlockCall& call) const;

  LatentAttentionConfig config_;
  int64_t layer_;
  int64_t query_width_;
  int64_t expanded_width_;
  Handle compression_;  // Any q_a_proj, and kv_a_proj_with_mqa.
  std::optional<Handle> query_norm_;
  Handle queries_;  // q_b_proj or q_proj
  Handle latent_norm_;
  Handle expansion_;  // kv_b_proj
  std::optional<HeadGate> head_gate_;
  Handle out_;
};

}  // namespace peftrun
