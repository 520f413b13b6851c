#pragma once

#include "ops/norm.hpp"

namespace peftrun {

// An RMSNorm of each of `groups` equal parts of a row, whose weight spans them all. x and the result:
// [tokens, width], contiguous.
Tensor grouped_norm(const Tensor& x, int64_t groups, const NormLayer& layer, const WeightSource& weights,
                    const Compute& compute);

}  // namespace peftrun
