#include "objective/grpo/advantages.hpp"

#include <ATen/TensorOperators.h>

namespace peftrun {
namespace {

constexpr double kSpreadFloor = 1e-4;  // TRL's.

// The mean of equal numbers need not be that number, so the first is taken off beforehand.
Tensor centred(const Tensor& values, int64_t dim) {
  const Tensor shifted = values - values.narrow(dim, 0, 1);
  return shifted - shifted.mean(dim, /*keepdim=*/true);
}

// The sample standard deviation; 0 of one value.
Tensor spread(const Tensor& values, int64_t dim) {
  return (centred(values, dim).square().sum(dim, /*keepdim=*/true) /
          std::max<int64_t>(1, values.size(dim) - 1))
      .sqrt();
}

Tensor standardized(const Tensor& values, int64_t dim) {
  return centred(values, dim) / (spread(values, dim) + kSpreadFloor);
}

}  // namespace

Advantages Advantages::of(const Tensor& scores, const GrpoConfig& config) {
  std::vector<double> weights(config.rewards.size());
  std::ranges::transform(config.rewards, weights.begin(), &ScorerConfig::weight);
  const auto weighted = [&](const Tensor& each) { return (each * upload(weights, at::kCPU)).sum(2); };
  const Tensor rewards = weighted(scores);
  Tensor values = centred(rewards, 1);
  if (config.normalize_each_reward) {
    values = weighted(standardized(scores, 1));  // Each group's mean is 0, and so is the batch's.
    values /= spread(values.view(-1), 0) + kSpreadFloor;
  } else if (config.scale_rewards != RewardScaling::kNone) {
    values /=
        (config.scale_rewards == RewardScaling::kGroup ? spread(rewards, 1) : spread(rewards.view(-1), 0)) +
        kSpreadFloor;
  }

  Metrics metrics{{kRewardName, rewards.mean().item<double>()},
                  {"reward_std", spread(rewards.view(-1), 0).item<double>()}};
  for (int64_t i = 0; i < std::ssize(config.rewards); ++i) {
    const Tensor own = scores.select(2, i).flatten();
    metrics.emplace_back("reward/" + config.rewards[i].name, own.mean().item<double>());
    metrics.emplace_back("reward_std/" + config.rewards[i].name, spread(own, 0).item<double>());
  }
  metrics.emplace_back("equal_share", (values == 0).all(1).to(at::kDouble).mean().item<double>());
  return {rewards.view(-1), values.view(-1), std::move(metrics)};
}

}  // namespace peftrun
