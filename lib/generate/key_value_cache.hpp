#pragma once

#include <vector>

#include "model/model_spec.hpp"

namespace peftrun {

// The keys and values that one sequence's tokens have left in one block.
class BlockCache {
 public:
  // Both are [tokens, kv_heads, head_size]. Under a window, those that no later query sees are dropped.
  void append(const Tensor& keys, const Tensor& values, int64_t window);

  // Attention of the newest token, whose key is in already. query: [heads, head_size]. Returns [1, heads *
  // head_size].
  Tensor attend(const Tensor& query, const AttentionRule& rule) const;

 private:
  Tensor pairs_;  // [2, kv_heads, capacity, head_size]: keys, then values.
  int64_t length_ = 0;
};

struct KeyValueCache {
  std::vector<BlockCache> blocks;
  int64_t tokens = 0;  // How many of the sequence's have passed through.

  // About what a sequence of this length keeps.
  static int64_t bytes(const ModelSpec& spec, int64_t tokens, at::ScalarType dtype);
};

}  // namespace peftrun
