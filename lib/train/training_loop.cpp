#include "train/training_loop.hpp"

#include <algorithm>
#include <cmath>

#include "config/sections/output.hpp"
#include "config/sections/train.hpp"
#include "core/console/log.hpp"
#include "core/stopwatch.hpp"
#include "core/units.hpp"
#include "device/memory.hpp"
#include "engine/sharded_engine.hpp"
#include "formats/safetensors.hpp"
#include "optim/schedule.hpp"
#include "report/step_display.hpp"
#include "report/trackers/trackers.hpp"
#include "run/disk_space.hpp"
#include "train/interval_timer.hpp"
#include "train/trainer.hpp"

namespace peftrun {
namespace {

// Stands for the disk until a save has been timed.
constexpr double kCautiousBytesPerSecond = 50e6;

class TrainingLoop {
 public:
  TrainingLoop(const RunInfo& info, const Datasets& data, ShardedModel& model, OutputFolder* output,
               const StopRule& stop, World& world)
      : info_(info),
        config_(info.config),
        data_(data),
        objective_(objective_kind(config_.train->objective)),
        model_(model),
        output_(output),
        stop_(stop),
        world_(world),
        trainer_(config_, data.train, model),
        eval_objective_(objective_.make(config_.objectives, data.eval)),
        steps_(trainer_.plan().steps()),
        display_(objective_, steps_, model.placement().compute.device, config_.output->log_every,
                 trainer_.plan().steps_per_epoch()),
        evaluation_(config_.train->eval_every, trainer_.plan().steps_per_epoch()),
        saving_(config_.output->save_every, trainer_.plan().steps_per_epoch()),
        save_seconds_(static_cast<double>(OutputSizes::of(info).checkpoint) / kCautiousBytesPerSecond) {}

  TrainingOutcome run() {
    History earlier = resume();
    first_step_ = step();
    world_.phase("train", [&] {
      if (output_ != nullptr) trackers_.emplace(info_, *output_, earlier);
      metrics_.emplace(output_ != nullptr ? std::optional(output_->metrics_file()) : std::nullopt,
                       std::move(earlier));
    });
    announce();
    const std::string stopped_by = advance();
    if (stopped_by.empty()) try_last_update();
    save();
    if (stopped_by.empty()) check_last_loss();
    if (trackers_) trackers_->end(stopped_by.empty() ? RunEnding::kFinished : RunEnding::kStopped);
    return {metrics_->history(), steps_, stopped_by};
  }

 private:
  int64_t step() const { return trainer_.steps_done(); }

  History resume() {
    std::string progress;
    std::string lines;
    StoredTensors state;
    const std::optional<fs::path> folder =
        output_ != nullptr ? output_->checkpoint_to_resume() : std::nullopt;
    world_.phase("resume", [&] {
      if (!folder) return;
      progress = read_file(*folder / kProgressFile);
      lines = read_file(*folder / kMetricsFile);
      state = open_safetensors(*folder / kStateFile);
    });
    progress = world_.from_root(progress);
    if (progress.empty()) return {};
    return world_.lockstep("resume", [&] {
      trainer_.restore(Progress::parse(progress, kProgressFile), state);
      saved_step_ = step();
      if (folder) log::info("resuming from {}", folder->string());
      return History::parse(world_.from_root(lines));
    });
  }

  void announce() const {
    log::info(
        "training for {} steps on {} examples, {} gradient checkpointing, in micro-batches of up to {} "
        "tokens",
        steps_, data_.train.size(), model_.placement().memory.recompute ? "with" : "without",
        model_.placement().memory.micro_batch_tokens);
    if (learning_rate_at(*config_.train, 0, steps_) == 0 && steps_ == 1)
      log::warn(
          "the only step is a warm-up step with learning rate 0, so nothing is learned; set train.warmup=0");
  }

  // Returns why it stopped early, if it did.
  std::string advance() {
    const auto reason_to_stop = [&](bool is_step, double seconds) {
      return stop_.reason(step() - first_step_, is_step, seconds + save_seconds_, world_);
    };
    while (true) {
      if (is_evaluation_due()) {
        if (std::string reason = reason_to_stop(false, evaluation_seconds()); !reason.empty()) return reason;
        evaluate();
      }
      if (step() == steps_) return {};
      const bool is_best = config_.output->keep_best && metrics_->history().best_step() == step();
      if (step() > first_step_ && (saving_.is_due(step(), world_) || is_best)) {
        save();
        release_freed_memory(
            model_.placement().compute.device);  // The memory plan counts a save and a step apart.
      }
      if (std::string reason = reason_to_stop(true, step_seconds_); !reason.empty()) return reason;
      display_.before_step(step());
      world_.lockstep(fmt::format("step {}", step() + 1), [&] { record(trainer_.take_step()); });
      step_seconds_ = std::max(metrics_->history().steps.back().seconds, 0.9 * step_seconds_);
    }
  }

  template <typename Metrics>
  void record(const Metrics& metrics) {
    metrics_->add(metrics);
    if (trackers_) trackers_->add(metrics);
    display_.show(metrics);
  }

  // One that was put off for a stop is made up for by the next process.
  bool is_evaluation_due() {
    const std::vector<EvalMetrics>& done = metrics_->history().evaluations;
    if (data_.eval.empty() || (!done.empty() && done.back().step == step())) return false;
    return step() == 0 || step() == steps_ || evaluation_.is_due(step(), world_);
  }

  // Until one has been timed, a token's forward pass counts as half of its training.
  double evaluation_seconds() const {
    const History& history = metrics_->history();
    if (evaluation_seconds_ || history.steps.empty()) return evaluation_seconds_.value_or(0);
    return step_seconds_ / 2 * static_cast<double>(data_.eval.total_tokens()) /
           static_cast<double>(history.steps.back().tokens);
  }

  void evaluate() {
    const Stopwatch stopwatch;
    world_.lockstep(fmt::format("evaluation after step {}", step()), [&] {
      ShardedEngine engine(model_);
      const Scores scores = eval_objective_->compute(engine, every_example(data_.eval));
      record(EvalMetrics{step(), scores});
      require_finite(scores.loss, "on data.eval");
    });
    evaluation_seconds_ = stopwatch.seconds();
    evaluation_.done();
  }

  // A step's loss is from before its update. So without an evaluation, nothing has run the final weights yet.
  void try_last_update() {
    if (!data_.eval.empty()) return;
    Dataset sample;
    sample.add(data_.train[trainer_.plan().examples(steps_ - 1).front()]);
    world_.lockstep(fmt::format("evaluation after step {}", step()), [&] {
      ShardedEngine engine(model_);
      require_finite(objective_.make(config_.objectives, sample)->compute(engine, every_example(sample)).loss,
                     "on a training example");
    });
  }

  // The loss was all-reduced, so every rank is here.
  void require_finite(double loss, const char* where) const {
    if (std::isfinite(loss)) return;
    const bool is_narrow = model_.placement().compute.dtype == at::kHalf;
    throw AgreedFailure(
        ExitCode::kFailed,
        step() == 0
            ? fmt::format("before training, the loss {} is {}; check the model{}", where, loss,
                          is_narrow ? ", or set model.dtype to bfloat16 or float32" : " and its adapters")
            : fmt::format(
                  "after step {}, the loss {} is {}, so training has diverged and these weights were not "
                  "saved; lower train.learning_rate{}",
                  step(), where, loss, is_narrow ? ", or set model.dtype to bfloat16 or float32" : ""));
  }

  // Only float16 gets this far, by skipping the step.
  void check_last_loss() const {
    if (std::isfinite(metrics_->history().steps.back().scores.loss)) return;
    throw AgreedFailure(
        ExitCode::kFailed,
        "the last step's loss is not finite, so the model overflows float16; its weights are in the "
        "last checkpoint only. Set model.dtype to bfloat16 or float32, or lower train.learning_rate");
  }

  void save() {
    if (saved_step_ == step()) return;
    const Stopwatch stopwatch;
    const std::string phase = fmt::format("checkpoint after step {}", step());
    const NamedTensors state = world_.lockstep(phase, [&] { return trainer_.state(); });
    const AdapterSpec adapter = model_.combined_adapter();
    world_.phase(phase, [&] {
      if (output_ == nullptr) return;
      const fs::path folder =
          output_->save_checkpoint(trainer_.progress(), state, adapter, metrics_->history().lines);
      // Older ones go only once it is whole.
      const std::vector<int64_t> steps = output_->checkpoint_steps();
      output_->remove_old_checkpoints(metrics_->history().best_step(
          [&](int64_t saved) { return config_.output->keep_best && std::ranges::count(steps, saved) > 0; }));
      log::info("saved {} in {}", folder.string(), format_duration(stopwatch.seconds()));
    });
    saved_step_ = step();
    save_seconds_ = stopwatch.seconds();
    saving_.done();
  }

  RunInfo info_;
  const Config& config_;
  const Datasets& data_;
  const ObjectiveKind& objective_;
  ShardedModel& model_;
  OutputFolder* output_;
  const StopRule& stop_;
  World& world_;
  Trainer trainer_;
  std::unique_ptr<Objective> eval_objective_;
  int64_t steps_;
  int64_t first_step_ = 0;  // Those before it were taken by earlier processes.
  std::optional<int64_t> saved_step_;
  std::optional<MetricsLog> metrics_;
  std::optional<Trackers> trackers_;
  StepDisplay display_;
  IntervalTimer evaluation_;
  IntervalTimer saving_;
  // What the next of each is expected to take.
  double step_seconds_ = 0;
  std::optional<double> evaluation_seconds_;
  double save_seconds_;
};

}  // namespace

TrainingOutcome train_adapter(const RunInfo& info, const Datasets& data, ShardedModel& model,
                              OutputFolder* output, const StopRule& stop, World& world) {
  return world
      .phase("train", [&] { return std::make_unique<TrainingLoop>(info, data, model, output, stop, world); })
      ->run();
}

}  // namespace peftrun
