#include <ATen/TensorOperators.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>

#include "objective/grpo/advantages.hpp"
#include "objective/grpo/policy_loss.hpp"

namespace peftrun {
namespace {

Tensor doubles(const std::vector<double>& values) { return upload(values, at::kCPU); }

// Two answers, whose ratios lie below, within and above the clipped range.
PolicyTokens two_answers() {
  return {upload(std::vector<int64_t>{3, 4}, at::kCPU), doubles({0.7, 0.7, 0.7, -1.2, -1.2, -1.2, -1.2}),
          doubles({-1.0, -2.0, -0.5, -3.0, -1.0, -0.2, -0.4}),
          doubles({-0.6, -2.1, -0.9, -2.5, -1.1, -0.5, -1.3}),
          doubles({-1.2, -1.7, -0.6, -2.0, -1.5, -0.1, -0.9})};
}

TEST_CASE("GRPO's derivatives are those of its losses") {
  const GrpoConfig config{.beta = 0.3,
                          .kl_correction = GENERATE(false, true),
                          .loss = GENERATE(GrpoLoss::kDapo, GrpoLoss::kSapo),
                          .importance_sampling = GENERATE(RatioLevel::kEachToken, RatioLevel::kSequence),
                          .epsilon = 0.2,
                          .delta = 2,
                          .sapo_temperatures = {1, 1.5}};
  constexpr double kStep = 1e-6;
  const Tensor derivatives = policy_terms(two_answers(), config).derivatives;
  const auto loss_at = [&](int64_t token, double shift) {
    const PolicyTokens tokens = two_answers();
    tokens.log_probs[token].add_(shift);
    return policy_terms(tokens, config).losses.sum().item<double>();
  };
  for (int64_t i = 0; i < derivatives.numel(); ++i) {
    CHECK_THAT(derivatives[i].item<double>(),
               Catch::Matchers::WithinAbs((loss_at(i, kStep) - loss_at(i, -kStep)) / (2 * kStep), 1e-7));
  }
}

TEST_CASE("CISPO and VESPO weigh a token's log-probability as their papers do") {
  PolicyTokens tokens = two_answers();
  tokens.reference_log_probs.reset();
  const Tensor cispo = policy_terms(tokens, {.loss = GrpoLoss::kCispo, .epsilon_high = 1.2}).derivatives;
  CHECK(cispo.slice(0, 0, 3).allclose(doubles({std::exp(-0.4), std::exp(0.1), 1.2}) * -0.7));
  const Tensor vespo =
      policy_terms(tokens, {.loss = GrpoLoss::kVespo, .vespo_k = {2, 3}, .vespo_lambda = {3, 2}}).derivatives;
  const double ratio = std::exp(0.8);
  CHECK_THAT(vespo[3].item<double>(),
             Catch::Matchers::WithinRel(1.2 * std::pow(ratio, 3) * std::exp(2 * (1 - ratio)), 1e-9));
}

TEST_CASE("a group of equal rewards has no advantage, however they are scaled") {
  const GrpoConfig config{
      .rewards = {{.name = "a"}},
      .scale_rewards = GENERATE(RewardScaling::kGroup, RewardScaling::kBatch, RewardScaling::kNone),
      .normalize_each_reward = GENERATE(false, true)};
  const Advantages advantages = Advantages::of(doubles({0.1, 0.1, 0.1, 1, 2, 3}).view({2, 3, 1}), config);
  CHECK(advantages.values.sign().equal(doubles({0, 0, 0, -1, 0, 1})));
  CHECK(Scores{0, advantages.metrics}["equal_share"] == 0.5);
}

}  // namespace
}  // namespace peftrun
