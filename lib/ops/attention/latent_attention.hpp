#pragma once

#include <algorithm>

#include "ops/attention/attention.hpp"

namespace peftrun {

// A key is its head's own features, and then some that all heads share. Only those rotate.
struct LatentShape {
  int64_t heads = 0;
  int64_t own_size = 0;     // qk_nope_head_dim
  int64_t shared_size = 0;  // qk_rope_head_dim
  int64_t value_size = 0;

  int64_t key_size() const { return own_size + shared_size; }
  // For kernels that take whole keys, and values of their size.
  AttentionShape padded() const { return {heads, heads, std::max(key_size(), value_size)}; }
};

struct LatentRule {
  double scale = 1;
  RotaryTable rotary;           // For all the shared features, or undefined.
  bool adjacent_pairs = false;  // Whether it pairs features 2i and 2i + 1.

  // Reorders the last dimension, of shared features, as rotate() expects it. Scores do not change when
  // queries and keys are reordered alike.
  Tensor in_rotary_order(const Tensor& shared) const;
};

struct LatentHeads {
  Tensor queries;      // [tokens, heads * key_size]
  Tensor keys_values;  // [tokens, heads * (own_size + value_size)]
  Tensor shared_keys;  // [tokens, shared_size]
};

// Rotary embedding, then causal attention within each example. The queries are overwritten. Returns [tokens,
// heads * value_size].
Tensor latent_attention(const LatentHeads& heads, const LatentShape& shape, const LatentRule& rule,
                        const Sequences& sequences, const Compute& compute);

}  // namespace peftrun
