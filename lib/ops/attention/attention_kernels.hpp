#pragma once

#include <functional>

#include "ops/attention/attention.hpp"

// The attention kernels behind one signature. None holds a length x length matrix.
namespace peftrun {

// Each is [tokens, its heads, head_size], and may view a wider matrix.
struct Qkv {
  Tensor q;
  Tensor k;
  Tensor v;
};

struct Attended {
  Tensor output;                                                              // [tokens, heads, head_size]
  std::function<void(const Tensor& output_grad, const Qkv& grads)> backward;  // Fills `grads`.
};

Attended attend(const Qkv& inputs, const Sequences& sequences, const AttentionRule& rule);

}  // namespace peftrun
