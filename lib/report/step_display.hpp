#pragma once

#include <optional>

#include "config/values/schedule.hpp"
#include "core/console/meter.hpp"
#include "objective/objective.hpp"
#include "report/metrics.hpp"

namespace peftrun {

// Tells the user of a run's steps and evaluations.
class StepDisplay {
 public:
  StepDisplay(const ObjectiveKind& objective, int64_t total_steps, at::Device device,
              std::optional<Interval> log_every, int64_t steps_per_epoch)
      : objective_(objective),
        total_steps_(total_steps),
        device_(device),
        log_every_(log_every),
        steps_per_epoch_(steps_per_epoch) {}

  // Call it before each step. The time left follows from the pace since the first such call, with the
  // evaluations and saves between.
  void before_step(int64_t steps_done);

  void show(const StepMetrics& metrics);
  void show(const EvalMetrics& metrics) const;

  // For a sweep, where the total is that of the wave's longest trial, and `step` how far the wave has come.
  void show_wave(int64_t step, const std::vector<StepMetrics>& trials);
  void show_trial(const std::string& name, const EvalMetrics& metrics) const;

 private:
  Reading reading(int64_t step) const;
  void show(int64_t step, Reading now);
  bool is_line_due(int64_t step) const;

  const ObjectiveKind& objective_;
  int64_t total_steps_;
  at::Device device_;
  std::optional<Interval> log_every_;  // Unset: at the meter's own pace.
  int64_t steps_per_epoch_;
  Stopwatch since_line_;
  int64_t first_step_ = 0;  // This process's.
  std::optional<Meter> meter_;
};

}  // namespace peftrun
