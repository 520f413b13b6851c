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

Tensor RouterBalance::observe(const Tensor& logits, int64_t top_k) {
  return record({logits.to(at::kFloat)}, [&](const Tensors& inputs) {
    const Tensor probabilities = inputs[0].softmax(1);
    if (!gradient_.defined()) {
      const Tensor best = std::get<1>(probabilities.topk(top_k, 1));
      token_counts_.addmm_(membership_, probabilities.new_zeros(probabilities.sizes()).scatter_(1, best, 1));
      probabilities_.addmm_(membership_, probabilities);
      ++blocks_;
    }
    return Differentiable{inputs, [this, probabilities](const Tensors& grads) {
                            const Tensor mean = (probabilities * gradient_).sum(1, /*keepdim=*/true);
                            return Tensors{grads[0].addcmul(probabilities, gradient_ - mean)};
                          }};
  })[0];
}

Tensor RouterBalance::finish(double weight) {
  const double factor = static_cast<double>(token_counts_.size(1)) / static_cast<double>(blocks_ * blocks_);
  const Tensor derivatives = token_counts_ / membership_.sum(1, /*keepdim=*/true) * factor;
  gradient_ = membership_.t().mm(derivatives * weight);
  return (derivatives * probabilities_).sum(at::kDouble).view({1});
}

}  // namespace peftrun
