#include "ops/linear/projection.hpp"

#include <algorithm>
#include <array>

#include "ops/linear/fused_linear.hpp"

namespace peftrun {

FusedLinear* Projection::decide(Decision& decision, std::span<const Projection* const> by_expert,
                                const WeightSource& weights, const Compute& compute) {
  if (!compute.fuses()) return nullptr;
  if (!decision) {
    std::vector<const std::vector<LinearLayer>*> layers(by_expert.size());
    std::ranges::transform(by_expert, layers.begin(),
                           [](const Projection* expert) { return &expert->layers_; });
    decision = FusedLinear::of(layers, weights, compute);
  }
  return decision->get();
}

Tensor Projection::forward(const Tensor& x, const Tensor& token_keys, const WeightSource& weights,
                           const Compute& compute, LinearOutput output) const {
  FusedLinear* const fused = decide(alone_, std::array{this}, weights, compute);
  return fused != nullptr ? fused->forward({x, token_keys}, weights, output)
                          : linear(x, layers_, token_keys, weights, compute, output);
}

void Projection::keep_weights(const WeightSource& weights, DenseWeights& store,
                              const Compute& compute) const {
  if (FusedLinear* const fused = decide(alone_, std::array{this}, weights, compute))
    fused->keep_weights(weights, store);
}

FusedLinear* Projection::of_experts(std::span<const Projection* const> by_expert, const WeightSource& weights,
                                    const Compute& compute) {
  return decide(by_expert.front()->with_other_experts_, by_expert, weights, compute);
}

}  // namespace peftrun
