#pragma once

#include "core/files.hpp"
#include "train/metrics.hpp"

namespace peftrun {

// A run's metrics for TensorBoard, under the tags that transformers' Trainer and TRL give them.
class EventLog {
 public:
  static std::string new_name();

  // The new file starts with the `earlier` history. Throws RunError.
  EventLog(fs::path path, int64_t steps_per_epoch, const History& earlier);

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
