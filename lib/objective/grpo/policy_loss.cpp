#include "objective/grpo/policy_loss.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/zeros_like.h>

#include <cmath>

#include "objective/sequence_sums.hpp"

// With r the importance ratio, a surrogate's derivative by log r is also the one by a token's
// log-probability: where an answer has one ratio, each of its n tokens has an nth part in it, and all n count
// it.
namespace peftrun {
namespace {

Tensor for_sign(const std::vector<double>& values, const Tensor& is_positive) {
  return is_positive.to(at::kDouble) * (values[0] - values[1]) + values[1];
}

// PPO's: -min(r A, clip(r) A).
PolicyTerms clipped_terms(const Tensor& ratios, const Tensor& advantages, const GrpoConfig& config) {
  const double low = 1 - config.epsilon;
  const double high = 1 + config.epsilon_high.value_or(config.epsilon);
  const Tensor capped = config.delta ? ratios.clamp_max(*config.delta) : ratios;
  const Tensor clipped = ratios.clamp(low, high);
  const Tensor chosen = capped.where(capped * advantages <= clipped * advantages, clipped);
  return {.losses = -chosen * advantages,
          .derivatives = -chosen * advantages * (chosen == ratios),
          .is_clipped = ((capped < low) & (advantages < 0)) | ((capped > high) & (advantages > 0))};
}

// REINFORCE, with weights that take no gradient.
PolicyTerms weighted_terms(const Tensor& weights, const PolicyTokens& tokens) {
  const Tensor derivatives = -weights * tokens.advantages;
  return {derivatives * tokens.log_probs, derivatives};
}

PolicyTerms cispo_terms(const Tensor& ratios, const PolicyTokens& tokens, const GrpoConfig& config) {
  const double highest = config.epsilon_high.value_or(5);
  PolicyTerms terms = weighted_terms(ratios.clamp_max(highest), tokens);
  terms.is_clipped = (ratios > highest) & (tokens.advantages > 0);
  return terms;
}

// A soft gate: -(4 / t) sigmoid(t (r - 1)) A.
PolicyTerms sapo_terms(const Tensor& ratios, const Tensor& advantages, const GrpoConfig& config) {
  const Tensor temperatures = for_sign(config.sapo_temperatures, advantages > 0);
  const Tensor gates = (temperatures * (ratios - 1)).sigmoid();
  return {gates * advantages * -4 / temperatures, gates * (1 - gates) * ratios * advantages * -4};
}

// With w the whole answer's ratio, the weight is w^k exp(lambda (1 - w)). The bounds are TRL's.
PolicyTerms vespo_terms(const Tensor& log_ratios, const PolicyTokens& tokens, const GrpoConfig& config) {
  const Tensor log_w =
      spread_to_labels(sum_by_sequence(log_ratios.clamp(-20, 20), tokens.counts).clamp(std::log(1e-8), 20),
                       tokens.counts, log_ratios.numel());
  const Tensor is_positive = tokens.advantages >= 0;
  return weighted_terms((for_sign(config.vespo_k, is_positive) * log_w -
                         for_sign(config.vespo_lambda, is_positive) * log_w.expm1())
                            .exp(),
                        tokens);
}

PolicyTerms surrogate_terms(const Tensor& log_ratios, const PolicyTokens& tokens, const GrpoConfig& config) {
  if (config.loss == GrpoLoss::kVespo) return vespo_terms(log_ratios, tokens, config);
  const Tensor ratios =
      config.importance_sampling == RatioLevel::kEachToken
          ? log_ratios.exp()
          : spread_to_labels((sum_by_sequence(log_ratios, tokens.counts) / tokens.counts).exp(),
                             tokens.counts, log_ratios.numel());
  if (config.loss == GrpoLoss::kCispo) return cispo_terms(ratios, tokens, config);
  return (config.loss == GrpoLoss::kSapo ? sapo_terms : clipped_terms)(ratios, tokens.advantages, config);
}

}  // namespace

PolicyTerms policy_terms(const PolicyTokens& tokens, const GrpoConfig& config) {
  const Tensor log_ratios = tokens.log_probs - tokens.old_log_probs;
  PolicyTerms terms = surrogate_terms(log_ratios, tokens, config);
  terms.kl = at::zeros_like(log_ratios);
  terms.is_clipped = terms.is_clipped.defined() ? terms.is_clipped.to(at::kDouble) : terms.kl;
  if (!tokens.reference_log_probs.defined()) return terms;
  // Schulman's k3 estimate: exp(d) - d - 1.
  const Tensor gap = tokens.reference_log_probs - tokens.log_probs;
  terms.kl = gap.expm1() - gap;
  if (config.kl_correction) terms.kl *= log_ratios.exp();
  terms.losses = terms.losses + terms.kl * config.beta;
  terms.derivatives =
      terms.derivatives - (config.kl_correction ? log_ratios.exp() * gap : gap.expm1()) * config.beta;
  return terms;
}

double token_weight(const GrpoConfig& config, int64_t tokens, int64_t all_answers, int64_t all_tokens) {
  using enum GrpoLoss;
  const int64_t divisor = config.loss == kGrpo || config.loss == kSapo ? all_answers * tokens
                          : config.loss == kDrGrpo                     ? all_answers * config.max_tokens
                          : config.loss == kLuspo                      ? all_answers
                                                                       : all_tokens;
  return 1 / static_cast<double>(divisor);
}

}  // namespace peftrun
