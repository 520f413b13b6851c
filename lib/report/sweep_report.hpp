#pragma once

#include <nlohmann/json.hpp>

#include "report/metrics.hpp"

namespace peftrun {

struct TrialReport {
  enum class Status { kFinished, kUnfinished, kDiverged };

  std::string dir;
  OrderedJson settings;
  Status status = Status::kUnfinished;
  std::string failure;
  std::vector<EvalMetrics> evaluations;
  std::optional<EvalMetrics> result;  // Of the adapter that a finished trial has saved.

  std::string name() const { return fs::path(dir).filename(); }
};

// "learning_rate 0.0001, rank 8".
std::string describe_settings(const OrderedJson& settings);

// How a sweep's trials compare.
class SweepReport {
 public:
  SweepReport(std::string metric, std::vector<TrialReport> trials);

  // By the metric, and then by the held-out loss. Those without a result come last.
  const std::vector<TrialReport>& best_first() const { return trials_; }
  // Null if none has finished.
  const TrialReport* best() const;
  bool is_finished() const;

  OrderedJson json() const;
  std::string table() const;
  // The metric over the steps, as an SVG image.
  std::string chart() const;

 private:
  std::string metric_;
  std::vector<TrialReport> trials_;
};

}  // namespace peftrun
