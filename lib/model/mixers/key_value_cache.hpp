#pragma once

#include "model/batch_context.hpp"

namespace peftrun {

// The keys and values that one sequence's tokens have left in one block.
class KeyValueCache final : public Cache {
 public:
  // How many tokens' keys the cache of a sequence of this length has room for, at most.
  static int64_t capacity(int64_t tokens, int64_t window);

  // Both are [tokens, kv_heads, head_size]. Under a window, those that no later query sees are dropped.
  void append(const Tensor& keys, const Tensor& values, int64_t window);

  // Attention of the newest token, whose key is in already. query: [heads, head_size]. Returns [1, heads *
  // head_size].
  Tensor attend(const Tensor& query, const AttentionRule& rule) const;

 private:
  Tensor pairs_;  // [2, kv_heads, capacity, head_size]: keys, then values.
  int64_t length_ = 0;
};

}  // namespace peftrun
