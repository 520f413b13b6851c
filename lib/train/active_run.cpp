#include "train/active_run.hpp"

#include <array>
#include <cmath>

#include "config/sections/output.hpp"
#include "config/sections/train.hpp"
#include "core/console/log.hpp"
#include "core/sizes.hpp"
#include "core/units.hpp"
#include "device/memory.hpp"
#include "formats/safetensors.hpp"
#include "run/disk_space.hpp"

namespace peftrun {
namespace {

// Stands for the disk until a save has been timed.
constexpr double kCautiousBytesPerSecond = 50e6;

// A best step needs more than the first and the last evaluation to be chosen from.
std::optional<Interval> evaluation_interval(const Config& config, int64_t steps) {
  constexpr int64_t kEvaluations = 10;
  const bool chooses_step = config.train->early_stopping || config.output->final_step == FinalStep::kBest;
  if (config.train->eval_every || !chooses_step) return config.train->eval_every;
  return Interval{Interval::Unit::kSteps, static_cast<double>(ceil_div(steps, kEvaluations))};
}

}  // namespace

ActiveRun::ActiveRun(const Job& job, ShardedModel& model, AnswerJudge& judge, OutputFolder* output,
                     World& world)
    : job_(job),
      config_(*job.config.train),
      model_(model),
      judge_(judge),
      output_(output),
      world_(world),
      trainer_(job.config, job.data.train, model, judge.make_objective(job, Purpose::kTrain)),
      eval_objective_(judge.make_objective(job, Purpose::kEvaluate)),
      evaluation_(evaluation_interval(job.config, planned_steps()), steps_per_epoch()),
      saving_(job.config.output->save_every, steps_per_epoch()),
      save_seconds_(static_cast<double>(OutputSizes::of(RunInfo::of(job)).checkpoint) /
                    kCautiousBytesPerSecond) {}

std::unique_ptr<ActiveRun> ActiveRun::open(const Job& job, ShardedModel& model, AnswerJudge& judge,
                                           OutputFolder* output, World& world) {
  auto run =
      world.phase("train", [&] { return std::make_unique<ActiveRun>(job, model, judge, output, world); });
  const std::optional<fs::path> folder = output != nullptr ? output->checkpoint_to_resume() : std::nullopt;
  std::optional<History> earlier = run->restore(folder);
  if (earlier) run->saved_step_ = run->first_step_ = run->step();
  if (folder) log::info("resuming from {}", folder->string());
  world.phase("train", [&] {
    History history = std::move(earlier).value_or(History());
    if (output != nullptr) run->trackers_ = std::make_unique<Trackers>(RunInfo::of(job), *output, history);
    run->metrics_.emplace(output != nullptr ? std::optional(output->metrics_file()) : std::nullopt,
                          std::move(history));
  });
  return run;
}

std::optional<History> ActiveRun::restore(const std::optional<fs::path>& folder) {
  std::string progress;
  std::string lines;
  StoredTensors state;
  world_.phase("resume", [&] {
    if (!folder) return;
    progress = read_file(*folder / kProgressFile);
    lines = read_file(*folder / kMetricsFile);
    state = open_safetensors(*folder / kStateFile);
  });
  progress = world_.from_root(progress);
  if (progress.empty()) return std::nullopt;
  return world_.lockstep("resume", [&] {
    trainer_.restore(Progress::parse(progress, kProgressFile), state);
    return History::parse(world_.from_root(lines));
  });
}

void ActiveRun::record(const StepMetrics& metrics) {
  metrics_->add(metrics);
  if (trackers_) trackers_->add(metrics);
}

void ActiveRun::record(const EvalMetrics& metrics) {
  metrics_->add(metrics);
  if (trackers_) trackers_->add(metrics);
  evaluation_.done();
}

// One that was put off for a stop is made up for by the next process.
bool ActiveRun::is_evaluation_due() {
  const std::vector<EvalMetrics>& done = history().evaluations;
  if (job_.data.eval.empty() || (!done.empty() && done.back().step == step())) return false;
  return step() == 0 || step() == planned_steps() || evaluation_.is_due(step(), world_);
}

bool ActiveRun::is_at_end() const {
  return step() == planned_steps() ||
         (config_.early_stopping &&
          history().evaluations_without_improvement(config_.best_metric) >= *config_.early_stopping);
}

void ActiveRun::save_if_due() {
  if (step() == first_step_) return;
  const EvalMetrics* const best =
      job_.config.output->saves_best() ? history().best(config_.best_metric) : nullptr;
  if (!saving_.is_due(step(), world_) && (best == nullptr || best->step != step())) return;
  save();
  release_freed_memory(model_.placement().compute.device);  // The memory plan counts a save and a step apart.
}

void ActiveRun::save() {
  if (saved_step_ == step()) return;
  const Stopwatch stopwatch;
  const std::string phase = fmt::format("checkpoint after step {}", step());
  const NamedTensors state = world_.lockstep(phase, [&] { return trainer_.state(); });
  const AdapterSpec adapter = model_.combined_adapter();
  world_.phase(phase, [&] {
    if (output_ == nullptr) return;
    const fs::path folder = output_->save_checkpoint(trainer_.progress(), state, adapter, history().lines);
    // Older ones go only once it is whole.
    const std::vector<int64_t> steps = output_->checkpoints().steps();
    const EvalMetrics* const best = history().best(config_.best_metric, [&](int64_t saved) {
      return job_.config.output->saves_best() && std::ranges::count(steps, saved) > 0;
    });
    output_->remove_old_checkpoints(best != nullptr ? std::optional(best->step) : std::nullopt);
    log::info("saved {} in {}", folder.string(), format_duration(stopwatch.seconds()));
  });
  saved_step_ = step();
  save_seconds_ = stopwatch.seconds();
  saving_.done();
}

void ActiveRun::diverge(std::string message) {
  divergence_ = std::move(message);
  const EvalMetrics* const best =
      history().best(config_.best_metric, [&](int64_t earlier) { return earlier < step(); });
  if (best != nullptr && job_.config.output->saves_best()) {
    divergence_ += fmt::format(". The best step so far, {}, loads as an adapter",
                               CheckpointFolders(job_.config.output->dir).folder(best->step).string());
  }
}

std::unique_ptr<Trackers> ActiveRun::take_trackers() {
  if (trackers_)
    trackers_->end(!divergence_.empty() ? RunEnding::kFailed
                   : result_            ? RunEnding::kFinished
                                        : RunEnding::kStopped);
  return std::move(trackers_);
}

void ActiveRun::conclude() {
  try_last_update();
  if (!divergence_.empty()) return;
  save();
  // Only float16 gets this far, by skipping the step.
  if (!std::isfinite(history().steps.back().scores.loss)) {
    return diverge(
        "the last step's loss is not finite, so the model overflows float16; its weights are in the "
        "last checkpoint only. Set model.dtype to bfloat16 or float32, or lower train.learning_rate");
  }
  const bool is_best_wanted = job_.config.output->final_step == FinalStep::kBest;
  result_ = {history(), planned_steps(), is_best_wanted ? return_to_best_step() : step()};
}

// A step's loss is from before its update. So without an evaluation, nothing has run the final weights yet.
void ActiveRun::try_last_update() {
  if (!job_.data.eval.empty()) return;
  const std::array sample{trainer_.plan().examples(planned_steps() - 1).front()};
  world_.lockstep(fmt::format("evaluation after step {}", step()), [&] {
    ShardedEngine engine(model_);
    diverge_unless_finite(judge_.make_objective(job_, Purpose::kTrain)->compute(engine, sample).loss,
                          "on a training example");
  });
}

int64_t ActiveRun::return_to_best_step() {
  std::optional<fs::path> folder;
  world_.phase("save", [&] {
    if (output_ == nullptr) return;
    const CheckpointFolders& checkpoints = output_->checkpoints();
    const std::vector<int64_t> steps = checkpoints.steps();
    const EvalMetrics* const wanted = history().best(config_.best_metric);
    const EvalMetrics* const best = history().best(config_.best_metric, [&](int64_t saved) {
      return saved == step() || (std::ranges::count(steps, saved) > 0 && !checkpoints.damage(saved));
    });
    if (best != wanted)
      log::warn("{} is missing or damaged, so the best step's adapter is lost",
                checkpoints.folder(wanted->step).string());
    if (best != nullptr && best->step != step()) folder = checkpoints.folder(best->step);
  });
  restore(folder);
  return step();
}

// The loss was all-reduced, so every rank agrees.
void ActiveRun::diverge_unless_finite(double loss, const char* where) {
  if (std::isfinite(loss)) return;
  const bool is_narrow = model_.placement().compute.dtype == at::kHalf;
  diverge(step() == 0
              ? fmt::format("before training, the loss {} is {}; check the model{}", where, loss,
                            is_narrow ? ", or set model.dtype to bfloat16 or float32" : " and its adapters")
              : fmt::format(
                    "after step {}, the loss {} is {}, so training has diverged and these weights were not "
                    "saved; lower train.learning_rate{}",
                    step(), where, loss, is_narrow ? ", or set model.dtype to bfloat16 or float32" : ""));
}

}  // namespace peftrun
