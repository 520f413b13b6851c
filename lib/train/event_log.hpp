#pragma once

#include "core/files.hpp"
#include "train/metrics.hpp"

namespace peftrun {

// A run's metrics for TensorBoard, under the tags that transformers' Trainer and TRL give them.
class EventLog {
 public:
  // A new file that starts with the `earlier` history takes the place of those that peftrun wrote in the
  // folder, so each step stands once. Throws RunError.
  EventLog(const fs::path& folder, int64_t steps_per_epoch, const History& earlier);

  void add(const StepMetrics& metrics);
  void add(const EvalMetrics& metrics);

 private:
  std::string encode(const StepMetrics& metrics, double time);

  fs::path path_;
  Descriptor file_;
  int64_t steps_per_epoch_;
  int64_t tokens_ = 0;
};

}  // namespace peftrun
