#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/files/files.hpp"
#include "core/json.hpp"
#include "objective/scores.hpp"

namespace peftrun {

struct StepMetrics {
  int64_t step = 0;  // From 1.
  Scores scores;
  std::optional<double> router_aux_loss;  // Before its coefficient; the loss does not include it.
  double learning_rate = 0;
  double grad_norm = 0;  // Before clipping.
  int64_t tokens = 0;
  int64_t trained_tokens = 0;
  double seconds = 0;
  int64_t gathered_bytes = 0;
  std::optional<double> loss_scale;  // In float16.
  bool skipped = false;              // Its gradient overflowed float16.
};

struct EvalMetrics {
  int64_t step = 0;
  Scores scores;
  Metrics answer_scores;  // Each scorer's mean over the generated answers, such as "exact_match".
  std::vector<SampleAnswer> samples;
  int64_t cut_off = 0;  // The answers that reached eval.max_tokens.

  // By its name in the metrics file, such as "eval_loss". NaN for one that it lacks.
  double operator[](std::string_view metric) const;
};

// Of two values of train.best_metric. NaN is worse than any number.
bool is_better(std::string_view metric, double value, double than);

// By the metric, and where that ties by the loss.
bool is_better(std::string_view metric, const EvalMetrics& evaluation, const EvalMetrics& than);

OrderedJson samples_json(const std::vector<SampleAnswer>& samples);

struct History {
  std::vector<StepMetrics> steps;
  std::vector<EvalMetrics> evaluations;
  std::string lines;  // Both, as the metrics file has them.

  static History parse(std::string text);

  int64_t tokens() const;
  double seconds() const;
  // How many have followed the first that reached the metric's best value.
  int64_t evaluations_without_improvement(std::string_view metric) const;
  // Null if there was none after that step.
  const EvalMetrics* evaluation_at(int64_t step) const;
  // The best of those after the start whose step passes the test; or null.
  const EvalMetrics* best(std::string_view metric,
                          const std::function<bool(int64_t)>& is_candidate = nullptr) const;
};

// A run that has ended.
struct RunResult {
  History history;  // From the run's first step, whichever process took it.
  int64_t planned_steps = 0;
  int64_t final_step = 0;  // Whose adapter is the result.
};

// Keeps a run's history and, given a path, appends a line to that file for each entry.
class MetricsLog {
 public:
  // The file starts over with the `earlier` lines, so a step that is taken again stands once.
  MetricsLog(std::optional<fs::path> path, History earlier);

  void add(const StepMetrics& metrics);
  void add(const EvalMetrics& metrics);
  const History& history() const { return history_; }

 private:
  void append(const std::string& line);

  std::optional<fs::path> path_;
  Descriptor file_;
  History history_;
};

}  // namespace peftrun
