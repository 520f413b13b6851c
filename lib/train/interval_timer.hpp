#pragma once

#include "comm/world.hpp"
#include "config/values/periods.hpp"
#include "core/stopwatch.hpp"

namespace peftrun {

// Says after which steps something is due, with the same answer on every rank.
class IntervalTimer {
 public:
  IntervalTimer(std::optional<Interval> interval, int64_t steps_per_epoch)
      : interval_(interval), steps_per_epoch_(steps_per_epoch) {}

  // `step` counts from 1. All ranks must ask: for a time, the root's clock decides.
  bool is_due(int64_t step, World& world) const {
    if (!interval_) return false;
    if (interval_->unit == Interval::Unit::kSeconds) {
      return world.from_root(since_done_.seconds() >= interval_->amount ? "due" : "") == "due";
    }
    return ends_period(*interval_, step, steps_per_epoch_);
  }

  void done() { since_done_.restart(); }

 private:
  std::optional<Interval> interval_;
  int64_t steps_per_epoch_;
  Stopwatch since_done_;
};

}  // namespace peftrun
