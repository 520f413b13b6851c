#pragma once

#include "core/files/files.hpp"
#include "objective/objective.hpp"
#include "report/metrics.hpp"

namespace peftrun {

// A run's metrics for TensorBoard, under the tags that transformers' Trainer and TRL give them.
class EventLog {
 public:
  static std::string new_name();

  // The new file starts with the `earlier` history. Throws RunError.
  EventLog(fs::path path, const ObjectiveKind& objective, int64_t steps_per_epoch, const History& earlier);

  void add(const StepMetrics& metrics);
  void add(const EvalMetrics& metrics);

 private:
  std::string encode(const StepMetrics& metrics, double time);
  std::string encode(const EvalMetrics& metrics, double time) const;

  fs::path path_;
  const ObjectiveKind& objective_;
  Descriptor file_;
  int64_t steps_per_epoch_;
  int64_t tokens_ = 0;
};

}  // namespace peftrun
