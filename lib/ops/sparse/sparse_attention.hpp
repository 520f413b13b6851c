#pragma once

#include "ops/attention/cached_attention.hpp"
#include "ops/sparse/key_selection.hpp"

// Attention in which each query sees only the keys that were selected for it. Of the rule, only the scale
// applies.
namespace peftrun {

// As attention(), which still serves the queries within the budget. The others go a tile at a time against
// all earlier keys under a mask, and the backward pass computes their scores again, so memory is linear in
// the length.
Tensor sparse_attention(const Tensor& qkv, const AttentionShape& shape, const AttentionRule& rule,
                        const Sequences& sequences, const RotaryTable& rotary, const KeySelection& selection,
                        const Compute& compute);

// As attend_cached().
Tensor sparse_attend_cached(const QkvColumns& tokens, const AttentionShape& shape, const AttentionRule& rule,
                            const Tensor& positions, const RotaryTable& rotary, const BlockPages& cache,
                            const KeySelection& selection, const Compute& compute);

}  // namespace peftrun
