#pragma once

namespace peftrun {

enum class Schedule { kCosine, kLinear, kConstant };

struct Interval {
  enum class Unit { kSteps, kSeconds, kEpochs };
  Unit unit{};
  double amount{};
};

struct Warmup {
  bool is_share{};  // `amount` is a share of all steps, not a number of steps.
  double amount{};
};

}  // namespace peftrun
