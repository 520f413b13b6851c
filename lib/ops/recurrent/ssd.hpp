#pragma once

#include "kernels/api/ssd.hpp"
#include "ops/attention/attention.hpp"

namespace peftrun {

using kernels::SsdShape;

struct SsdOperands {
  Tensor xbc;   // [tokens, xbc_width]
  Tensor step;  // [tokens, heads] in float32.
  Tensor rate;  // [heads] in float32 and frozen, as is skip.
  Tensor skip;
};

// Mamba-2's scan within each sequence; its kernels' header has the maths. Returns [tokens, x_width]. In
// generation, `states` is float32 [sequences, heads, state_size, head_size], and moves on past these tokens.
// No gradient may then be wanted.
Tensor ssd_scan(const SsdOperands& operands, const SsdShape& shape, const Sequences& sequences,
                const Compute& compute, const Tensor& states = {});

}  // namespace peftrun
