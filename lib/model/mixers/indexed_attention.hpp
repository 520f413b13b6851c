#pragma once

#include "model/mixers/attention.hpp"
#include "model/mixers/rope.hpp"
#include "ops/sparse/key_selection.hpp"

namespace peftrun {

struct IndexedAttentionConfig {
  AttentionConfig attention;  // With a rope, and without a window.
  int64_t heads = 0;          // Of the indexer's queries. It has one key.
  int64_t head_size = 0;
  KeyBudget budget;
  Rope rope;  // Attention's.
};

// Attention over the groups of keys that `self_attn.indexer` selects. That scores each group's mean key with
// small queries of its own, and gets no gradient. A micro-batch within the budget needs none of it.
class IndexedAttention final : public Mixer {
 public:
  IndexedAttention(BlockParameters& parameters, IndexedAttentionConfig config);

  Tensor forward(const Tensor& x, const BlockCall& call) const override;
  CacheShape cache_shape() const override;
  Flops flops() const override { return attention_.flops(); }
  void count_memory(const BlockParameters& parameters, MemoryLedger& ledger) const override;

 private:
  // Unset if every query sees all keys. In generation it also caches the indexer's keys.
  std::optional<KeySelection> select(const Tensor& x, const BlockCall& call) const;
  // The indexer's keys in one of a sequence's pages, [kPageTokens, head_size]. They follow attention's.
  Tensor keys_in(const Tensor& page, const BatchContext& batch) const;
  void cache_keys(const Tensor& keys, const BatchContext& batch) const;
  // From a whole sequence's keys to those of its whole groups.
  Tensor group_keys(const Tensor& keys, const BlockCall& call) const;

  IndexedAttentionConfig config_;
  int64_t layer_;
  Attention attention_;
  BlockParameters::Handle projection_;
  BlockParameters::Handle query_norm_;
  BlockParameters::Handle key_norm_;
};

}  // namespace peftrun
