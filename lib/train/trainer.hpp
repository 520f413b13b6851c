#pragma once

#include "data/batching/batch_plan.hpp"
#include "engine/sharded_engine.hpp"
#include "optim/loss_scale.hpp"
#include "report/metrics.hpp"
#include "run/progress.hpp"
#include "train/train_state.hpp"

namespace peftrun {

// Takes the plan's optimizer steps, one after the other. All ranks must make the same calls, in lockstep.
class Trainer {
 public:
  // The first three must outlive it.
  Trainer(const Config& config, const Dataset& data, ShardedModel& model,
          std::unique_ptr<Objective> objective);
  // For an objective that samples no answers.
  Trainer(const Config& config, const Dataset& data, ShardedModel& model);

  const BatchPlan& plan() const { return plan_; }
  int64_t steps_done() const { return step_; }

  struct StepResult {
    StepMetrics metrics;
    std::string divergence;  // If not empty, the step was not applied, and the run cannot go on.
  };

  // The next step of each, as lanes of the same passes. Their models share one base.
  static std::vector<StepResult> take_steps(std::span<Trainer* const> trainers);
  // Throws AgreedFailure if it diverges.
  StepMetrics take_step();

  // All that a checkpoint needs of it. Only the root has the tensors.
  Progress progress() const;
  NamedTensors state();
  void restore(const Progress& progress, const StoredTensors& state);

 private:
  TrainingStep next_step();
  StepResult apply(const Scores& scores, const ShardedEngine& engine, std::span<const int64_t> examples);
  std::string skip(const StepMetrics& metrics);

  const TrainConfig& config_;
  const Dataset& data_;
  at::ScalarType dtype_;
  ShardedModel& model_;
  BatchPlan plan_;
  ShardedAdamW optimizer_;
  std::unique_ptr<Objective> objective_;
  LossScale loss_scale_;
  int64_t step_ = 0;
};

}  // namespace peftrun
