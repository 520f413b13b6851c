#pragma once

#include "ops/linear/projection.hpp"

namespace peftrun {

// y = x weightᵀ + bias, in the compute type. It must not outlive the lease on the weights.
struct AffineMap {
  Tensor weight;  // [out, in]
  Tensor bias;    // [out], or undefined.
};

// What one linear layer and all its adapters come to without dropout. No graph may be wanted.
AffineMap affine_map_of(const Projection& projection, int64_t in, const WeightSource& weights,
                        const Compute& compute);

}  // namespace peftrun
