#pragma once

#include <string>
#include <utility>
#include <vector>

#include "objective/objective.hpp"
#include "report/metrics.hpp"

namespace peftrun {

// A step or an evaluation as every tracker gets it.
struct TrackedEntry {
  int64_t step = 0;
  bool is_evaluation = false;
  double time = 0;  // In seconds since 1970.
  Metrics scalars;  // Under the tags that transformers' Trainer and TRL give them.
  std::vector<SampleAnswer> samples;
};

double seconds_since_1970();

// Takes a run's metrics in their order.
class EntryMaker {
 public:
  EntryMaker(const ObjectiveKind& objective, int64_t steps_per_epoch)
      : objective_(objective), steps_per_epoch_(steps_per_epoch) {}

  // Dated as if the steps had run without a break until now.
  std::vector<TrackedEntry> replay(const History& earlier);
  TrackedEntry make(const StepMetrics& metrics, double time);
  TrackedEntry make(const EvalMetrics& metrics, double time) const;

 private:
  Metrics scalars_of(const std::string& group, const Scores& scores) const;

  const ObjectiveKind& objective_;
  int64_t steps_per_epoch_;
  int64_t tokens_ = 0;
};

}  // namespace peftrun
