#include "optim/schedule.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "config/sections/train.hpp"

namespace peftrun {

int64_t warmup_steps(const Warmup& warmup, int64_t steps) {
  constexpr double kRoundingSlack = 1e-9;  // 7% of 100 steps is 7, though 0.07 * 100 is a little more.
  const double amount = warmup.is_share ? warmup.amount * static_cast<double>(steps) : warmup.amount;
  return static_cast<int64_t>(std::ceil(amount - kRoundingSlack));
}

double learning_rate_at(const TrainConfig& config, int64_t step, int64_t steps) {
  const int64_t uncapped = warmup_steps(config.warmup, steps);
  const int64_t warmup =
      config.warmup.is_share ? std::min(uncapped, config.max_warmup_steps.value_or(uncapped)) : uncapped;
  if (step < warmup) return config.learning_rate * static_cast<double>(step) / static_cast<double>(warmup);
  const double progress = static_cast<double>(step - warmup) / static_cast<double>(steps - warmup);
  if (config.schedule == Schedule::kConstant) return config.learning_rate;
  const double share =
      config.schedule == Schedule::kLinear ? 1 - progress : (1 + std::cos(std::numbers::pi * progress)) / 2;
  return config.learning_rate * (config.min_rate_ratio + (1 - config.min_rate_ratio) * share);
}

}  // namespace peftrun
