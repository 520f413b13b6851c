#include "train/trainer.hpp"

#include <cmath>

#include "config/config.hpp"
#include "config/sections/train.hpp"
#include "core/console/log.hpp"
#include "core/random.hpp"
#include "core/stopwatch.hpp"
#include "device/memory.hpp"
#include "engine/sharded_engine.hpp"
#include "job/job.hpp"
#include "optim/schedule.hpp"
#include "train/joint_tasks.hpp"

namespace peftrun {

Trainer::Trainer(const Config& config, const Dataset& data, ShardedModel& model,
                 std::unique_ptr<Objective> objective)
    : config_(*config.train),
      data_(data),
      dtype_(model.placement().compute.dtype),
      model_(model),
      plan_(batch_plan(config, data)),
      optimizer_(model.policy().adapter.blocks(), config_, model.everyone()),
      objective_(std::move(objective)),
      loss_scale_(dtype_ == at::kHalf, objective_kind(config_.objective).initial_loss_scale) {}

Trainer::Trainer(const Config& config, const Dataset& data, ShardedModel& model)
    : Trainer(config, data, model,
              objective_kind(config.train->objective).make({config.objectives, data, config.train->seed})) {}

std::vector<Trainer::StepResult> Trainer::take_steps(std::span<Trainer* const> trainers) {
  const Stopwatch stopwatch;
  const ShardedModel& model = trainers.front()->model_;
  const int64_t gathered_before = model.gathered_bytes();
  JointTasks tasks;
  for (Trainer* trainer : trainers)
    tasks.add(*trainer->objective_, trainer->model_, trainer->plan_.examples(trainer->step_),
              trainer->next_step());
  const std::vector<Scores> scores = tasks.compute();
  std::vector<StepResult> results(trainers.size());
  for (size_t i = 0; i < trainers.size(); ++i)
    results[i] = trainers[i]->apply(scores[i], tasks.engine(i), tasks.examples(i));
  synchronize(tasks.engine(0).device());
  const double seconds = stopwatch.seconds();
  for (StepResult& result : results) {
    result.metrics.gathered_bytes = model.gathered_bytes() - gathered_before;
    result.metrics.seconds = seconds;
  }
  return results;
}

StepMetrics Trainer::take_step() {
  const auto [metrics, divergence] = take_steps(std::array{this}).front();
  if (!divergence.empty()) throw AgreedFailure(ExitCode::kFailed, divergence);
  return metrics;
}

TrainingStep Trainer::next_step() {
  const uint64_t dropout_key = derive_key(derive_key(config_.seed, "dropout"), step_);
  return {optimizer_.gradients(),  dropout_key,           loss_scale_.value(),
          config_.router_aux_loss, config_.neftune_alpha, step_};
}

Trainer::StepResult Trainer::apply(const Scores& scores, const ShardedEngine& engine,
                                   std::span<const int64_t> examples) {
  const int64_t step = step_++;
  const TokenCounts counts = scores.counts ? *scores.counts : count_tokens(data_, examples);
  const double scale = loss_scale_.value();
  StepMetrics metrics{.step = step + 1,
                      .scores = scores,
                      .router_aux_loss = engine.router_aux_loss(),
                      .learning_rate = learning_rate_at(config_, step, plan_.steps()),
                      .grad_norm = optimizer_.gradient_norm() / scale,
                      .tokens = counts.tokens,
                      .trained_tokens = counts.labels};
  if (loss_scale_.is_dynamic()) metrics.loss_scale = scale;
  metrics.skipped = !std::isfinite(scores.loss) || !std::isfinite(metrics.grad_norm);
  if (metrics.skipped) return {metrics, skip(metrics)};
  optimizer_.step(metrics.learning_rate, metrics.grad_norm, scale);
  model_.policy().adapter.parameters_changed();
  loss_scale_.after_finite_step();
  return {metrics};
}

// Both figures were all-reduced, so every rank is here. Returns why the run cannot go on, if it cannot.
std::string Trainer::skip(const StepMetrics& metrics) {
  optimizer_.gradients().clear();
  if (loss_scale_.after_overflow()) {
    if (step_ < plan_.steps() || optimizer_.updates() > 0) return {};
    return "every step overflowed float16, so nothing was learned or saved; set model.dtype to bfloat16 or "
           "float32";
  }
  return fmt::format(
      "step {}: the loss is {} and the gradient's norm is {}, so training has diverged and this "
      "step was not saved; lower train.learning_rate{}",
      metrics.step, metrics.scores.loss, metrics.grad_norm,
      loss_scale_.is_dynamic() ? ", or set model.dtype to bfloat16 or float32" : "");
}

Progress Trainer::progress() const {
  return {step_, optimizer_.updates(), dtype_name(dtype_), loss_scale_.value(), loss_scale_.finite_steps()};
}

NamedTensors Trainer::state() { return gather_state(model_, optimizer_, *objective_); }

void Trainer::restore(const Progress& progress, const StoredTensors& state) {
  restore_state(state, model_, optimizer_);
  step_ = progress.step;
  optimizer_.set_updates(progress.updates);
  if (progress.compute_dtype == dtype_name(dtype_)) {
    loss_scale_.restore(progress.loss_scale, progress.finite_steps);
    restore_objective(state, model_, *objective_);
  } else {
    log::warn("the run has computed in {} so far, and model.dtype: auto is {} here", progress.compute_dtype,
              dtype_name(dtype_));
  }
}

}  // namespace peftrun
