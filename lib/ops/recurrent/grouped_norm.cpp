#include "ops/recurrent/grouped_norm.hpp"

#include <ATen/TensorOperators.h>

#include "ops/scale_columns.hpp"

namespace peftrun {

Tensor grouped_norm(const Tensor& x, int64_t groups, const NormLayer& layer, const WeightSource& weights,
                    const Compute& compute) {
  if (groups == 1) return norm(x, {}, layer, weights, compute).normed;
  const Tensor normed =
      norm(x.view({-1, x.size(1) / groups}), {}, {.epsilon = layer.epsilon}, weights, compute)
          .normed.view(x.sizes());
  // A copy, since the graph may outlive the lease.
  const Tensor weight = weights.weight(layer.weight).dense(compute).flatten().clone();
  if (!layer.weight_adapter) return normed * weight;
  const Tensor adapted = layer.weight_adapter(weight.to(at::kFloat));
  return compute.reference ? (normed * adapted).to(x.scalar_type()) : scaled_by_columns(normed, adapted);
}

}  // namespace peftrun
