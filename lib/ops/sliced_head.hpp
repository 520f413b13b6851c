#pragma once

#include "ops/token_list.hpp"

namespace peftrun {

// The labels' log-probabilities under the lm_head W, fed a slice of the vocabulary at a time, so that
// logits are computed once and never held whole. The same pass gives their gradient, W[label] - E_p[W].
class SlicedHead {
 public:
  // hidden: [labels, width]. `labels` must outlive this. With a `cap` above 0, a logit x stands for cap
  // tanh(x / cap).
  SlicedHead(Tensor hidden, const TokenList& labels, float cap, bool with_gradient, const Compute& compute);

  // slice: [tokens of the slice, width], in the compute type.
  void add_slice(const Tensor& slice, int64_t first_token);

  // Once every slice is added. Float32: [labels], and [labels, width].
  Tensor log_probabilities() const;
  Tensor gradient() const;

  // For an lm_head that is trained, a second pass: the gradient of the log-probabilities' weighted sum with
  // respect to a slice, in the compute type. weights: float32 [labels, 1].
  Tensor slice_gradient(const Tensor& slice, int64_t first_token, const Tensor& weights) const;

 private:
  // Replaces the logits by their exponentials, as kernels::SoftmaxSlice defines, and returns `rescale`.
  Tensor fold(const Tensor& logits, int64_t first_token);
  // The same in plain LibTorch ops.
  Tensor fold_reference(const Tensor& logits, int64_t first_token);
  Tensor label_mask(int64_t first_token, int64_t tokens) const;
  Tensor total() const;
  Tensor capped(const Tensor& logits) const;
  // `values` times the cap's derivative at the logits that became `capped_logits`.
  Tensor times_derivative(const Tensor& values, const Tensor& capped_logits) const;

  Compute compute_;
  Tensor hidden_;
  const TokenList* labels_;
  float cap_;
  // Sums are over the tokens other than the label, of exp(logit - running_max_).
  Tensor running_max_;
  Tensor other_sum_;
  Tensor label_logit_;
  Tensor other_rows_;  // The same sum with each term times its row of W. Undefined without a gradient.
  Tensor label_rows_;  // W[label].
};

}  // namespace peftrun
