#include "engine/label_log_probs.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/zeros.h>

namespace peftrun {

void LabelLogProbs::add_input(Tensor hidden) {
  const TokenList& labels = labels_.at(heads_.size());
  if (temperature_ != 1) hidden = hidden / temperature_;
  heads_.emplace_back(std::in_place, std::move(hidden), labels, cap_, with_gradient_, compute_);
}

void LabelLogProbs::add_slice(const Tensor& weight, int64_t first_token) {
  for (std::optional<SlicedHead>& head : heads_) head->add_slice(weight, first_token);
}

Tensor LabelLogProbs::slice_gradient(const Tensor& weight, int64_t first_token) const {
  Tensor sum = at::zeros(weight.sizes(), compute_.options(at::kFloat));
  for (size_t i = 0; i < heads_.size(); ++i)
    sum.add_(heads_[i]->slice_gradient(weight, first_token, derivatives_.at(i)));
  return sum;
}

Tensor LabelLogProbs::take_input_gradient(size_t micro_batch) {
  Tensor gradient =
      heads_.at(micro_batch)->gradient().mul_(derivatives_.at(micro_batch) / temperature_).to(compute_.dtype);
  heads_[micro_batch].reset();
  return gradient;
}

}  // namespace peftrun
