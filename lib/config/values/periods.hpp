#pragma once

#include <cmath>
#include <cstdint>

#include "config/values/schedule.hpp"

namespace peftrun {

// Whether an interval of steps or epochs runs out with this step, which counts from 1.
inline bool ends_period(const Interval& interval, int64_t step, int64_t steps_per_epoch) {
  const double period =
      interval.amount * (interval.unit == Interval::Unit::kEpochs ? static_cast<double>(steps_per_epoch) : 1);
  const auto periods = [&](int64_t steps) { return std::floor(static_cast<double>(steps) / period + 1e-9); };
  return periods(step) > periods(step - 1);
}

}  // namespace peftrun
