#pragma once

#include "kernels/api/channel_delta_rule.hpp"
#include "ops/attention/attention.hpp"

namespace peftrun {

using kernels::DeltaShape;

struct DeltaOperands {
  Tensor qkv;  // [tokens, qkv_width]. The op scales q and k to unit length.
  // Float32 [tokens, value_heads], or with as many key heads, [tokens, value_heads, key_size] for a decay by
  // channel.
  Tensor log_decay;
  Tensor beta;  // Float32 [tokens, value_heads]
};

// The gated delta rule within each sequence; its kernels' header has the maths. Returns [tokens,
// value_width]. In generation, `states` is float32 [sequences, value_heads, key_size, value_size]: the
// sequences' states before these tokens, which become those after them. No gradient may then be wanted.
Tensor gated_delta_rule(const DeltaOperands& operands, const DeltaShape& shape, const Sequences& sequences,
                        const Compute& compute, const Tensor& states = {});

}  // namespace peftrun
