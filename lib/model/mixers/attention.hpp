#pragma once

#include <array>
#include <optional>

#include "model/mixers/head_gate.hpp"
#include "model/sublayer.hpp"

namespace peftrun {

struct KeySelection;

// An RMSNorm of the queries and one of the keys.
enum class QkNorm { kNone, kEachHead, kAllHeads, kWeightless };

// Where the sigmoid gate on attention's output comes from.
enum class AttentionGate {
  kNone,
  kWithQueries,  // q_proj gives each head's query, and then its gate.
  kOwnLayer,     // self_attn.gate_proj
};

// An earlier block whose keys and values this one uses.
struct BorrowedKeys {
  int64_t layer = 0;
  size_t slot = 0;  // In BlockCall::shared.
};

// With n = (position + offset) / period, queries are multiplied by 1 + beta ln(1 + floor(n)),
struct QueryGrowth {
  double beta = 0;
  int64_t period = 0;
  int64_t offset = 0;
  bool is_power = false;  // or by (1 + n)^beta.
};

// queries: [tokens, any width].
Tensor grow_queries(const Tensor& queries, const std::optional<QueryGrowth>& growth,
                    const BatchContext& batch);

struct AttentionConfig {
  int64_t hidden = 0;
  AttentionShape shape;
  AttentionRule rule;
  std::optional<size_t> rope;  // An index into ModelSpec::ropes. Unset for no rotation.
  int64_t adjacent_pairs = 0;  // If RoPE pairs features 2i and 2i + 1, the number of those pairs.

  LayerNames qkv{"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"};
  std::string out = "self_attn.o_proj";
  Bias qkv_bias;
  Bias out_bias;
  bool has_head_gate = false;
  bool qkv_by_head = false;  // The fused rows are [head][q, k, v], not [q, k, v][head].
  QkNorm qk_norm = QkNorm::kNone;
  std::array<std::string, 2> qk_norm_names{"self_attn.q_norm", "self_attn.k_norm"};
  bool norms_values = false;      // Each head, without a weight.
  bool values_from_keys = false;  // There is no v_proj: k_proj's output serves for both.
  std::optional<QueryGrowth> query_growth;
  AttentionGate gate = AttentionGate::kNone;
  bool has_gate_bias = false;     // self_attn.gate_bias, with one number for each head.
  bool norms_after_rope = false;  // Of qk_norm.
  bool has_sinks = false;         // self_attn.sinks
  bool lends_keys = false;        // It adds its keys and values, not yet rotated, to BlockCall::shared.
  std::optional<BorrowedKeys> borrowed_keys;
};

// Causal multi-head or grouped-query attention.
class Attention final : public Mixer {
 public:
  Attention(BlockParameters& parameters, AttentionConfig config);

  const AttentionConfig& config() const { return config_; }
  Tensor forward(const Tensor& x, const BlockCall& call) const override {
    return forward_among(nullptr, x, call);
  }
  // Each query sees only the keys that are selected for it, or with null all.
  Tensor forward_among(const KeySelection* selection, const Tensor& x, const BlockCall& call) const;
  CacheShape cache_shape() const override;
  Flops flops() const override;
  void count_memory(const BlockParameters& parameters, MemoryLedger& ledger) const override;

 private:
  using Handle = BlockParameters::Handle;

  // Whether anything comes between the projections and RoPE.
  bool prepares_heads() const;
  // From the projections' output to what RoPE takes. Sets `gate` if that is among them. Borrowed keys and
  // values are left undefined.
  QkvColumns prepare_heads(const Tensor& projected, Tensor& gate, const BlockCall& call) const;
  // `which` is 0 for the queries and 1 for the keys.
  Tensor normed(size_t which, const Tensor& x, const BlockCall& call) const;
  // The heads side by side, as attention() takes them.
  Tensor join_heads(const QkvColumns& heads, const BlockCall& call) const;
  // Rotates the queries and keys in a copy of the projections' output.
  Tensor rotate_ahead(const Tensor& projected, const RotaryTable& rotary, const BlockCall& call) const;
  Tensor own_gate(const Tensor& x, const BlockCall& call) const;
  // Everything between the projections and the gate.
  Tensor attend(Tensor qkv, const KeySelection* selection, Tensor& gate, const BlockCall& call) const;
  void count_preparation(const BlockParameters& parameters, const Cost& projected,
                         MemoryLedger& ledger) const;

  AttentionConfig config_;
  int64_t layer_;
  float epsilon_;
  int64_t q_width_;
  int64_t kv_width_;
  std::vector<int64_t> projected_widths_;  // Of the queries, and of any keys and values.
  Handle qkv_;
  std::vector<Handle> qk_norms_;
  std::optional<HeadGate> head_gate_;
  std::optional<Handle> sinks_;
  std::optional<Handle> gate_;
  std::optional<Handle> gate_bias_;
  Handle out_;
};

}  // namespace peftrun
