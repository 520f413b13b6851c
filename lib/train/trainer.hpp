#pragma once

#include "data/batching/batch_plan.hpp"
#include "train/loaded_model.hpp"
#include "train/loss_scale.hpp"
#include "train/metrics.hpp"
#include "train/progress.hpp"
#include "train/train_state.hpp"

namespace peftrun {

// Takes the plan's optimizer steps, one after the other. All ranks must make the same calls, in lockstep.
class Trainer {
 public:
  // Both must outlive it.
  Trainer(const Job& job, LoadedModel& model);

  const BatchPlan& plan() const { return plan_; }
  int64_t steps_done() const { return step_; }

  StepMetrics take_step();

  // All that a checkpoint needs of it. Only the root has the tensors.
  Progress progress() const;
  NamedTensors state();
  void restore(const Progress& progress, const StoredTensors& state);

 private:
  void skip(const StepMetrics& metrics);

  const Job& job_;
  LoadedModel& model_;
  BatchPlan plan_;
  ShardedAdamW optimizer_;
  ReferenceScores reference_scores_;
  LossScale loss_scale_;
  int64_t step_ = 0;
};

}  // namespace peftrun
