#pragma once

#include "job/job.hpp"
#include "report/trackers/trackers.hpp"
#include "run/output_folder.hpp"
#include "train/interval_timer.hpp"
#include "train/scoring/answer_judge.hpp"
#include "train/trainer.hpp"

namespace peftrun {

// A run while it trains: its history, its checkpoints, and what is due next. All ranks must make the same
// calls, and get the same answers.
class ActiveRun {
 public:
  // Starts from the output folder's checkpoint, if it has one. Only the root has an `output`. All must
  // outlive it.
  static std::unique_ptr<ActiveRun> open(const Job& job, ShardedModel& model, AnswerJudge& judge,
                                         OutputFolder* output, World& world);
  ActiveRun(const Job& job, ShardedModel& model, AnswerJudge& judge, OutputFolder* output, World& world);

  const Job& job() const { return job_; }
  ShardedModel& model() { return model_; }
  Trainer& trainer() { return trainer_; }
  Objective& eval_objective() { return *eval_objective_; }
  const History& history() const { return metrics_->history(); }
  int64_t step() const { return trainer_.steps_done(); }
  int64_t planned_steps() const { return trainer_.plan().steps(); }
  int64_t steps_per_epoch() const { return trainer_.plan().steps_per_epoch(); }

  void record(const StepMetrics& metrics);
  void record(const EvalMetrics& metrics);

  bool is_evaluation_due();
  // Whether it has taken all its steps, or has run out of patience.
  bool is_at_end() const;
  // At output.save_every, and after the best evaluation so far if that is to be kept.
  void save_if_due();
  void save();
  // What the next save is expected to take.
  double save_seconds() const { return save_seconds_; }

  // At its end: checks the last weights and saves them. Unless it diverges, the model then has the adapter of
  // the step that output.final names.
  void conclude();
  const std::optional<RunResult>& result() const { return result_; }

  // The run cannot go on, and its present weights are not to be saved.
  void diverge(std::string message);
  void diverge_unless_finite(double loss, const char* where);
  const std::string& divergence() const { return divergence_; }

  // Tells them how this launch has left it. Destroying them waits for what they have yet to send. Only the
  // root has any.
  std::unique_ptr<Trackers> take_trackers();

 private:
  // Only the root's folder counts. Returns that checkpoint's history; nothing if there is no folder.
  std::optional<History> restore(const std::optional<fs::path>& folder);
  void try_last_update();
  int64_t return_to_best_step();

  const Job& job_;
  const TrainConfig& config_;
  ShardedModel& model_;
  AnswerJudge& judge_;
  OutputFolder* output_;
  World& world_;
  Trainer trainer_;
  std::unique_ptr<Objective> eval_objective_;
  int64_t first_step_ = 0;  // Those before it were taken by earlier processes.
  std::optional<int64_t> saved_step_;
  std::optional<MetricsLog> metrics_;
  std::unique_ptr<Trackers> trackers_;
  IntervalTimer evaluation_;
  IntervalTimer saving_;
  double save_seconds_;
  std::string divergence_;
  std::optional<RunResult> result_;
};

}  // namespace peftrun
