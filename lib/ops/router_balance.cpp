#include "ops/router_balance.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>

#include "ops/autograd.hpp"

namespace peftrun {

RouterBalance::RouterBalance(const Sequences& sequences, int64_t experts) {
  const Tensor bounds = sequences.device_boundaries.unsqueeze(1);
  const Tensor tokens = at::arange(sequences.boundaries.back(), bounds.options());
  membership_ = ((tokens >= bounds.slice(0, 0, -1)) & (tokens < bounds.slice(0, 1))).to(at::kFloat);
  token_counts_ = membership_.new_zeros({membership_.size(0), experts});
  probabilities_ = token_counts_.clone();
}

Tensor RouterBalance::observe(const Tensor& probabilities, const Tensor& top_k_experts) {
  return record({probabilities}, [&](const Tensors& inputs) {
    if (!gradient_.defined()) {
      token_counts_.addmm_(membership_, inputs[0].new_zeros(inputs[0].sizes()).scatter_(1, top_k_experts, 1));
      probabilities_.addmm_(membership_, inputs[0]);
      ++blocks_;
    }
    return Differentiable{inputs, [this](const Tensors& grads) { return Tensors{grads[0] + gradient_}; }};
  })[0];
}

Tensor RouterBalance::finish(double weight) {
  const double factor = static_cast<double>(token_counts_.size(1)) / static_cast<double>(blocks_ * blocks_);
  const Tensor derivatives = token_counts_ / membership_.sum(1, /*keepdim=*/true) * factor;
  gradient_ = membership_.t().mm(derivatives * weight);
  return (derivatives * probabilities_).sum(at::kDouble).view({1});
}

}  // namespace peftrun
