#include "ops/linear/affine_map.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/eye.h>

#include "ops/matmul.hpp"

namespace peftrun {
namespace {

// Every adapter is affine, so the outputs for zero and for the unit vectors tell all.
AffineMap probe_affine_map(const Projection& projection, int64_t in, const WeightSource& weights,
                           const Compute& compute) {
  constexpr double kLength = 64;  // Of the vectors, so that in 16 bits a bias takes no digits from a weight.
  const Tensor y =
      projection.forward(at::eye(in + 1, in, compute.options()).mul_(kLength), {}, weights, compute);
  const Tensor bias = y[in];
  return {y.narrow(0, 0, in).sub_(bias).div_(kLength).t(), bias};
}

Tensor with_low_rank(const PackedWeight& base, const LowRank& update, const Compute& compute) {
  Tensor weight = base.format().is_dense() ? base.dense(compute).clone() : base.dense(compute);
  add_gemm(weight, update.b.detach().to(compute.dtype), update.a.detach().to(compute.dtype), update.scale);
  if (!update.is_dora()) return weight;
  const Tensor norms = weight.norm(2, {1}, /*keepdim=*/false, at::kFloat);
  return weight.mul_((update.magnitude.detach() / norms).masked_fill_(norms == 0, 0).unsqueeze(1));
}

}  // namespace

// The usual cases are spared the probe's matmul.
AffineMap affine_map_of(const Projection& projection, int64_t in, const WeightSource& weights,
                        const Compute& compute) {
  const LinearLayer& layer = projection.layers().front();
  if (compute.fuses() && layer.bias.empty() && !layer.bias_adapter) {
    const PackedWeight base = weights.weight(layer.weight);
    if (layer.adapter == nullptr) return {base.dense(compute)};
    if (const LowRank* const update = layer.adapter->low_rank())
      return {with_low_rank(base, *update, compute)};
  }
  return probe_affine_map(projection, in, weights, compute);
}

}  // namespace peftrun
