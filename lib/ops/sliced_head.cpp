#include "ops/sliced_head.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <ATen/ops/zeros.h>

#include <limits>

#include "kernels/api/softmax.hpp"
#include "ops/matmul.hpp"

namespace peftrun {

SlicedHead::SlicedHead(Tensor hidden, const TokenList& labels, float cap, bool with_gradient,
                       const Compute& compute)
    : compute_(compute), hidden_(std::move(hidden)), labels_(&labels), cap_(cap) {
  const at::TensorOptions floats = compute.options(at::kFloat);
  running_max_ = at::full({labels.size()}, -std::numeric_limits<float>::infinity(), floats);
  other_sum_ = at::zeros({labels.size()}, floats);
  label_logit_ = at::zeros({labels.size()}, floats);
  if (with_gradient) {
    other_rows_ = at::zeros(hidden_.sizes(), floats);
    label_rows_ = at::empty(hidden_.sizes(), compute.options());
  }
}

void SlicedHead::add_slice(const Tensor& slice, int64_t first_token) {
  const Tensor terms = compute_.reference ? hidden_.mm(slice.t()) : gemm(hidden_, slice.t());
  const Tensor rescale = compute_.reference ? fold_reference(terms, first_token) : fold(terms, first_token);
  if (!other_rows_.defined()) return;
  other_rows_.mul_(rescale.unsqueeze(1));
  add_gemm(other_rows_, terms, slice);
  labels_->copy_rows(slice, first_token, label_rows_);
}

Tensor SlicedHead::fold(const Tensor& logits, int64_t first_token) {
  Tensor rescale = at::empty(running_max_.sizes(), running_max_.options());
  kernels_for(logits).run(kernels::SoftmaxSlice{.type = kernel_type(logits),
                                                .logits = logits.data_ptr(),
                                                .labels = labels_->ids().data_ptr<int64_t>(),
                                                .first_token = first_token,
                                                .rows = logits.size(0),
                                                .width = logits.size(1),
                                                .running_max = running_max_.data_ptr<float>(),
                                                .other_sum = other_sum_.data_ptr<float>(),
                                                .label_logit = label_logit_.data_ptr<float>(),
                                                .rescale = rescale.data_ptr<float>(),
                                                .cap = cap_});
  return rescale;
}

Tensor SlicedHead::fold_reference(const Tensor& logits, int64_t first_token) {
  const Tensor wide = capped(logits.to(at::kFloat));
  const Tensor is_label = label_mask(first_token, logits.size(1));
  const Tensor new_max = running_max_.maximum(wide.amax(1));
  const Tensor terms = (wide - new_max.unsqueeze(1)).exp().masked_fill(is_label, 0);
  Tensor rescale = (running_max_ - new_max).exp();
  label_logit_ += wide.masked_fill(~is_label, 0).sum(1);
  other_sum_ = other_sum_ * rescale + terms.sum(1);
  running_max_ = new_max;
  logits.copy_(times_derivative(terms, wide));
  return rescale;
}

Tensor SlicedHead::label_mask(int64_t first_token, int64_t tokens) const {
  return at::arange(first_token, first_token + tokens, labels_->ids().options()) ==
         labels_->ids().unsqueeze(1);
}

Tensor SlicedHead::total() const { return other_sum_ + (label_logit_ - running_max_).exp(); }

Tensor SlicedHead::capped(const Tensor& logits) const {
  return cap_ > 0 ? (logits / cap_).tanh_().mul_(cap_) : logits;
}

Tensor SlicedHead::times_derivative(const Tensor& values, const Tensor& capped_logits) const {
  return cap_ > 0 ? values * (1 - (capped_logits / cap_).square()) : values;
}

Tensor SlicedHead::log_probabilities() const { return label_logit_ - running_max_ - total().log(); }

// (1 - p_label) W[label] - sum over the others of p W, in which nothing cancels as p_label nears 1.
Tensor SlicedHead::gradient() const {
  return (label_rows_ * times_derivative(other_sum_, label_logit_).unsqueeze(1))
      .sub_(other_rows_)
      .div_(total().unsqueeze(1));
}

Tensor SlicedHead::slice_gradient(const Tensor& slice, int64_t first_token, const Tensor& weights) const {
  const Tensor log_total = (running_max_ + total().log()).unsqueeze(1);
  const Tensor logits = capped(gemm(hidden_, slice.t()).to(at::kFloat));
  const Tensor probabilities = (logits - log_total).exp_();
  const Tensor logit_grads = probabilities.neg_().add_(label_mask(first_token, slice.size(0))).mul_(weights);
  return gemm(times_derivative(logit_grads, logits).to(compute_.dtype).t(), hidden_);
}

}  // namespace peftrun
