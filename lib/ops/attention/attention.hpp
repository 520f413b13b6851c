#pragma once

#include <vector>

#include "ops/attention/rotary.hpp"

namespace peftrun {

struct AttentionShape {
  int64_t heads = 0;
  int64_t kv_heads = 0;  // Divides `heads`.
  int64_t head_size = 0;
};

// How a block scores keys.
struct AttentionRule {
  double scale = 1;
  int64_t window = 0;  // A query sees this many keys, its own included. 0 for all earlier ones.
  float cap = 0;       // Above 0, a scaled score x becomes cap tanh(x / cap).
  // Float32, [heads], or undefined: one more score for each query, which joins only the softmax's
  // denominator.
  Tensor sinks;
  // The window does not slide, but starts anew at each multiple of its length. attention() leaves that to its
  // caller, who passes each such chunk as a sequence.
  bool is_chunked = false;
};

// Where the examples of a packed micro-batch begin and end.
struct Sequences {
  std::vector<int32_t> boundaries;  // [examples + 1], from 0.
  Tensor device_boundaries;
  int64_t longest = 0;

  static Sequences from_boundaries(std::vector<int32_t> boundaries, at::Device device);
};

// Rotary embedding, then causal attention within each example.
// qkv: [tokens, (heads + 2 * kv_heads) * head_size], which is overwritten. Returns [tokens, heads *
// head_size].
Tensor attention(const Tensor& qkv, const AttentionShape& shape, const AttentionRule& rule,
                 const Sequences& sequences, const RotaryTable& rotary, const Compute& compute);

}  // namespace peftrun
