#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "ops/linear/linear.hpp"

namespace peftrun {

class DenseWeights;
class FusedLinear;

// Linear layers that share their input, such as q, k and v. They run as a FusedLinear where they can, and
// otherwise through linear(). Which it is depends on how the weights lie, so the first call decides.
class Projection {
 public:
  Projection() = default;
  explicit Projection(std::vector<LinearLayer> layers) : layers_(std::move(layers)) {}

  const std::vector<LinearLayer>& layers() const { return layers_; }

  // As linear().
  Tensor forward(const Tensor& x, const Tensor& token_keys, const WeightSource& weights,
                 const Compute& compute, LinearOutput output = LinearOutput::kRead) const;

  // As FusedLinear's, if it is one.
  void keep_weights(const WeightSource& weights, DenseWeights& store, const Compute& compute) const;

  // The same projection of all experts as one, or null. The first expert's keeps it.
  static FusedLinear* of_experts(std::span<const Projection* const> by_expert, const WeightSource& weights,
                                 const Compute& compute);

 private:
  using Decision = std::optional<std::shared_ptr<FusedLinear>>;

  static FusedLinear* decide(Decision& decision, std::span<const Projection* const> by_expert,
                             const WeightSource& weights, const Compute& compute);

  std::vector<LinearLayer> layers_;
  mutable Decision alone_;
  mutable Decision with_other_experts_;
};

}  // namespace peftrun
