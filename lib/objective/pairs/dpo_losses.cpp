#include "objective/pairs/dpo_losses.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/log_sigmoid.h>
#include <ATen/ops/stack.h>

#include <algorithm>
#include <cmath>
#include <numbers>

namespace peftrun {
namespace {

// f'(ratio) of the f-divergence, shifted to be 0 at a ratio of 1.
Tensor divergence_scores(const DpoConfig& config, const Tensor& log_ratios) {
  constexpr double kLargestExponent = 80;  // Its exponential still fits float32.
  const double power = config.f_alpha - 1;
  if (config.f_divergence == FDivergence::kForwardKl) return -(-log_ratios).expm1();
  if (config.f_divergence == FDivergence::kJensenShannon)
    return at::log_sigmoid(log_ratios) + std::numbers::ln2;
  if (config.f_divergence == FDivergence::kAlpha && power != 0)
    return (log_ratios * power).clamp_max(kLargestExponent).expm1() / power;
  return log_ratios;
}

// The KL divergence from the model's preference to the smoothed label.
Tensor exo_loss(const Tensor& z, double flipped) {
  return z.sigmoid() * (at::log_sigmoid(z) - std::log1p(-flipped)) +
         (-z).sigmoid() * (at::log_sigmoid(-z) - std::log(flipped));
}

// Blends the logistic and the exponential loss. The latter's factors are joined, since one alone can
// overflow.
Tensor discopop_loss(const Tensor& z, double tau) {
  return logistic_loss(z) * (z / -tau).sigmoid() + (at::log_sigmoid(z / tau) - z).exp();
}

Tensor udpo_loss(const Tensor& z, double flipped) {
  if (flipped == 0) return logistic_loss(z);
  const double odds = flipped / (1 - flipped);
  return (z.sigmoid() * (1 - odds) + odds).log() * ((1 + std::sqrt(odds)) / (std::sqrt(odds) - 1));
}

// Each comparison has two pairs in it. The one with the chosen side counts its value, and both their
// gradients.
Tensor unpaired_aot_loss(const DpoConfig& config, const Tensor& log_ratios, const Tensor& partners) {
  const auto compare = [&](const Tensor& chosen, const Tensor& rejected) {
    return logistic_loss((chosen - rejected) * config.beta, config.label_smoothing);
  };
  const Tensor as_rejected = compare(partners.select(1, 2), rejected_side(log_ratios));
  return compare(chosen_side(log_ratios), partners.select(1, 1)) + (as_rejected - as_rejected.detach());
}

// [pairs]
Tensor dpo_loss(DpoLoss loss, const DpoConfig& config, const PairLogProbs& policy, const Tensor& log_ratios,
                const Tensor& partners) {
  const double beta = config.beta;
  const double flipped = config.label_smoothing;
  const Tensor scores = divergence_scores(config, log_ratios);
  const Tensor rewards = scores * beta;
  const Tensor chosen = chosen_side(rewards);
  const Tensor rejected = rejected_side(rewards);
  const Tensor z = chosen - rejected;
  using enum DpoLoss;
  switch (loss) {
    case kSigmoid:
      return logistic_loss(z, config.models_label_noise() ? 0 : flipped);
    case kSigmoidNorm:
      return logistic_loss(pair_margin(rewards / policy.lengths));
    case kIpo:
      return (pair_margin(scores / policy.lengths) - 1 / (2 * beta)).square();
    case kHinge:
      return (1 - z).relu();
    case kExoPair:
      return exo_loss(z, flipped);
    case kRobust:
      return (logistic_loss(z) * (1 - flipped) - logistic_loss(-z) * flipped) / (1 - 2 * flipped);
    case kUdpo:
      return udpo_loss(z, flipped);
    case kDiscopop:
      return discopop_loss(z, config.discopop_tau);
    case kNcaPair:
      return logistic_loss(chosen) + (logistic_loss(-chosen) + logistic_loss(-rejected)) / 2;
    case kBcoPair:
      return logistic_loss(chosen) + logistic_loss(-rejected);
    case kSppoHard:
      return ((chosen - 0.5).square() + (rejected + 0.5).square()) / (beta * beta);
    case kApoZero:
      return (-chosen).sigmoid() + rejected.sigmoid();
    case kApoDown:
      return chosen.sigmoid() + (-z).sigmoid();
    case kAot:
      return logistic_loss((pair_margin(policy.sums) - partners.select(1, 0)) * beta, flipped);
    case kAotUnpaired:
      return unpaired_aot_loss(config, log_ratios, partners);
    case kSft:
      break;
  }
  return policy.nll;
}

// For each of `values`, the one of `others` that has the same place once both are sorted.
Tensor same_place(const Tensor& values, const Tensor& others) {
  const auto order = [](const Tensor& list) { return list.argsort(/*stable=*/true, /*dim=*/0); };
  return others.index_select(0, order(others).index_select(0, order(order(values))));
}

}  // namespace

Tensor dpo_label_weights(const DpoConfig& config, const PackedBatch& batch, at::Device device) {
  if (!config.ld_alpha) return {};
  const std::vector<int64_t>& counts = batch.label_counts;
  std::vector<double> weights;
  for (size_t side = 0; side < counts.size(); ++side) {
    const int64_t shared = std::min(counts[side], counts[side ^ 1U]);
    weights.insert(weights.end(), shared, 1.0);
    weights.insert(weights.end(), counts[side] - shared, *config.ld_alpha);
  }
  return upload(weights, device);
}

Tensor aot_partners(const Tensor& policy, const Tensor& reference) {
  const Tensor log_ratios = policy - reference;
  const Tensor chosen = chosen_side(log_ratios);
  const Tensor rejected = rejected_side(log_ratios);
  return at::stack({same_place(pair_margin(policy), pair_margin(reference)), same_place(chosen, rejected),
                    same_place(rejected, chosen)},
                   1);
}

PairTerms dpo_terms(const DpoConfig& config, const PairLogProbs& policy, const Tensor& reference,
                    const Tensor& partners) {
  const Tensor log_ratios = policy.sums - reference;
  Tensor losses;
  for (size_t i = 0; i < config.losses.size(); ++i) {
    const Tensor term = dpo_loss(config.losses[i], config, policy, log_ratios, partners) * config.weight(i);
    losses = losses.defined() ? losses + term : term;
  }
  return {losses, log_ratios * config.beta, policy.sums};
}

}  // namespace peftrun
