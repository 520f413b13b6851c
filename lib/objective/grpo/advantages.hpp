#pragma once

#include "config/objectives/grpo.hpp"
#include "device/compute.hpp"
#include "objective/scores.hpp"

namespace peftrun {

struct Advantages {
  Tensor rewards;  // Float64 [answers]: the weighted sums,
  Tensor values;   // and how much better each is than its group's. Exactly 0 in a group of equal scores.
  Metrics metrics;

  // scores: float64 [groups, answers of a group, rewards], on the host.
  static Advantages of(const Tensor& scores, const GrpoConfig& config);
};

}  // namespace peftrun
