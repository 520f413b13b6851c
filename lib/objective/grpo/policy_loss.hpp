#pragma once

#include "config/objectives/grpo.hpp"
#include "device/compute.hpp"

namespace peftrun {

// A micro-batch of answers. All but `counts` are float64 [labels].
struct PolicyTokens {
  Tensor counts;  // Int64 [answers]: their tokens.
  Tensor advantages;
  Tensor log_probs;
  Tensor old_log_probs;        // Under the policy that sampled them.
  Tensor reference_log_probs;  // Undefined without a KL term.
};

// Float64 [labels], before the tokens are weighted.
struct PolicyTerms {
  Tensor losses;
  Tensor derivatives;  // Of the summed losses, by each log-probability.
  Tensor kl;
  Tensor is_clipped;
};

PolicyTerms policy_terms(const PolicyTokens& tokens, const GrpoConfig& config);

// The weight of each of an answer's `tokens` in the step's loss. The step has `all_answers`, and `all_tokens`
// that are not masked.
double token_weight(const GrpoConfig& config, int64_t tokens, int64_t all_answers, int64_t all_tokens);

}  // namespace peftrun
