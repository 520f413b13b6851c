#pragma once

#include "objective/grpo/advantages.hpp"
#include "objective/grpo/rollouts.hpp"

namespace peftrun {

// The loss of one step or evaluation over given rollouts. It must stay in place while its work runs.
class PolicyStep {
 public:
  // `old_log_probs` are as log_probs() gives them, or undefined if the policy is the one that sampled. The
  // engine and the config must outlive it.
  PolicyStep(Engine& engine, const GrpoConfig& config, const SampleRequest& request, Rollouts rollouts,
             const Tensor& old_log_probs);

  Engine::Work work();
  // These follow it, and all ranks must call them.
  Scores finish();
  Tensor log_probs();  // Float32 [answers, max_tokens], where the config has several iterations.

  const Rollouts& rollouts() const { return rollouts_; }
  // The best and the worst answer of the group in which they differ most.
  std::vector<SampleAnswer> telling_answers() const;

 private:
  bool is_masked(const SampledAnswer& answer) const { return config_.mask_cut_off && !answer.stopped; }
  bool has_one_ratio() const {
    return config_.importance_sampling == RatioLevel::kSequence;
  }  // For an answer.
  Tensor derivatives(const MicroBatchOutput& output);

  Engine& engine_;
  const GrpoConfig& config_;
  Rollouts rollouts_;
  int64_t group_size_;
  Advantages advantages_;
  bool with_reference_;
  TokenCounts counts_;  // The labels are the tokens that are not masked.

  // The answers that have a gradient, behind their prompts.
  Dataset dataset_;
  std::vector<int64_t> examples_;
  std::vector<int64_t> groups_;
  std::vector<int64_t> answer_of_example_;

  // On the device.
  Tensor old_log_probs_;
  Tensor new_log_probs_;  // Defined if later steps need them.
  Tensor sums_;           // Of the losses, the KL estimates, and the ratios that are clipped.
};

}  // namespace peftrun
