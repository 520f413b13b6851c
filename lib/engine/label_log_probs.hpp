#pragma once

#include "engine/lane.hpp"
#include "ops/sliced_head.hpp"

namespace peftrun {

// The log-probability of each label, and its gradient.
class LabelLogProbs final : public HeadConsumer, public HeadGradients {
 public:
  // `labels` are by micro-batch, and must outlive it. `cap` is the model's logit soft cap. The logits are
  // divided by `temperature`, which is done to the inputs and the cap.
  LabelLogProbs(const std::vector<TokenList>& labels, float cap, double temperature, bool with_gradient,
                const Compute& compute)
      : labels_(labels),
        cap_(static_cast<float>(cap / temperature)),
        temperature_(temperature),
        with_gradient_(with_gradient),
        compute_(compute) {}

  void add_input(Tensor hidden) override;
  void add_slice(const Tensor& weight, int64_t first_token) override;

  // After the forward pass: float32 [labels].
  Tensor log_probs(size_t micro_batch) const { return heads_.at(micro_batch)->log_probabilities(); }
  // Before the backward pass, for each micro-batch in order: the loss's derivative by each of those.
  void add_derivatives(const Tensor& derivatives) { derivatives_.push_back(derivatives.unsqueeze(1)); }

  Tensor slice_gradient(const Tensor& weight, int64_t first_token) const override;
  Tensor take_input_gradient(size_t micro_batch) override;

 private:
  const std::vector<TokenList>& labels_;
  float cap_;
  double temperature_;
  bool with_gradient_;
  Compute compute_;
  std::vector<std::optional<SlicedHead>> heads_;
  Tensors derivatives_;
};

}  // namespace peftrun
