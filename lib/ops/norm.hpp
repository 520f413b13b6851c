#pragma once

#include <string>

#include "ops/adapters.hpp"
#include "ops/weight_source.hpp"

namespace peftrun {

struct NormLayer {
  std::string weight;  // Its name in the weight source, as is the bias. Either is empty for none.
  std::string bias;
  bool subtracts_mean = false;  // LayerNorm, in place of RMSNorm.
  float epsilon = 0;
  float weight_offset = 0;  // Added to the stored weight.
  VectorAdapter weight_adapter;
  VectorAdapter bias_adapter;
  int64_t groups = 1;  // So many equal parts of a row are normalized apart. With several there is no bias.
};

struct Normalized {
  Tensor sum;  // x + residual: the next residual. Using it in place of x fuses the two gradients' addition.
  Tensor normed;
};

// x and residual: [tokens, hidden]. The residual may be undefined.
Normalized norm(const Tensor& x, const Tensor& residual, const NormLayer& layer, const WeightSource& weights,
                const Compute& compute);

}  // namespace peftrun
