#include "train/sweep/sweep.hpp"

#include "adapter/peft/peft_config.hpp"
#include "comm/liveness/signals.hpp"
#include "config/sections/data.hpp"
#include "config/sections/output.hpp"
#include "config/sections/train.hpp"
#include "config/sweep.hpp"
#include "core/console/log.hpp"
#include "core/strings.hpp"
#include "core/units.hpp"
#include "run/disk_space.hpp"
#include "train/sweep/sweep_folder.hpp"
#include "train/training_loop.hpp"

namespace peftrun {
namespace {

using Status = TrialReport::Status;

void check_sweep_settings(const Config& config) {
  if (config.sweep->trials() == 0) {
    throw InputError(
        "the config has no sweep section; list values for some keys, as in "
        "'sweep={{train.learning_rate: [1e-4, 3e-4], adapter.rank: [8, 16]}}'");
  }
  if (!config.data->eval.is_set())
    throw InputError("a sweep ranks its trials on held-out data; set data.eval, such as to 5%");
  for (const auto& [key, place, values] : config.sweep->axes) {
    const std::string section = key.substr(0, key.find('.'));
    const auto origin = config.origins.find(key);
    if (origin != config.origins.end() && origin->second == kCommandLine) {
      throw InputError("{0}: {1}: the sweep gives it other values ({2}); to fix it, pass sweep.{1}=VALUE",
                       kCommandLine, key, place);
    }
    if (key == "train.epochs" && trial_config(config, 0).train->max_steps)
      throw InputError("{}: sweep: train.epochs has no effect, since train.max_steps is set; remove one",
                       place);
    if (is_one_of(section, {"adapter", "train"})) continue;
    if (section != config.train->objective)
      throw InputError("{}: sweep: {} has no effect, since train.objective is not {}; remove it", place, key,
                       section);
    if (config.train->best_metric == "eval_reward" && !needs_of(config).rewards.empty() &&
        is_one_of(key.substr(section.size() + 1), {"temperature", "top_k", "top_p", "min_p", "max_tokens"}))
      log::warn(
          "{} changes how the held-out answers are sampled, so eval_reward does not compare the trials; "
          "rank them by one of eval.scorers",
          key);
    if (config.train->best_metric == "eval_loss")
      log::warn("{} changes the loss itself, so eval_loss does not compare the trials; set train.best_metric",
                key);
  }
}

void warn_of_other_trials(const Config& config) {
  if (has_entry(fs::path(config.output->dir) / kAdapterConfigFile))
    log::warn("{} itself holds an earlier run's adapter, which stays; the sweep's are in its trial folders",
              config.output->dir);
  const fs::path next = fs::path(config.output->dir) / trial_name(config.sweep->trials());
  if (has_entry(next))
    log::warn("{} and any later ones are from an earlier sweep; they stay, and are not ranked",
              next.string());
}

}  // namespace

Sweep::Sweep(const Config& config, bool overwrite, World& world)
    : world_(world), config_(config), overwrite_(overwrite) {
  const SweepRecord record = world.phase("check", [&] {
    check_sweep_settings(config);
    return world.is_root() ? SweepRecord::read(config.output->dir) : SweepRecord();
  });
  check_trackers(config, world);
  const bool seems_finished = world.root_says(record.finished);
  // As for a run, --overwrite at every launch must not cost an unfinished sweep.
  const bool restarts = overwrite && seems_finished;
  for (int64_t index = 0; index < config.sweep->trials(); ++index) {
    if (world.root_says(restarts || record.to_replace.contains(trial_name(index))))
      to_replace_.insert(trial_name(index));
  }
  start_checks(config, restarts, seems_finished && !overwrite ? MemoryCheck::kSkip : MemoryCheck::kNow);
  check_trials(record.divergences);
  if (!is_finished()) jobs_->waves();
  warn_of_other_trials(config);
}

// What a run keeps from its first launch, a sweep keeps from its first trial's.
void Sweep::start_checks(const Config& as_written, bool restarts, MemoryCheck memory) {
  Config first = as_written;
  first.output->dir = trial_config(as_written, 0).output->dir;
  Launch launch = Launch::open(first, world_.size(), world_);
  if (restarts) launch = launch.afresh(world_);
  JobRequest request = launch.request();
  request.commit = launch.earlier.commit;
  request.config.output->dir = as_written.output->dir;
  judge_.emplace(as_written, world_);
  jobs_.emplace(request, world_, memory);
}

std::unique_ptr<TrainingRun> Sweep::open_trial(size_t index) {
  const Job job = jobs_->job(static_cast<int64_t>(index));
  const bool is_replaced = to_replace_.contains(trial_name(static_cast<int64_t>(index)));
  try {
    return std::make_unique<TrainingRun>(job, is_replaced, world_);
  } catch (const AgreedFailure& refusal) {
    if (!overwrite_ || is_replaced || refusal.code() != ExitCode::kBadInput) throw;
    return std::make_unique<TrainingRun>(job, /*overwrite=*/true, world_);
  }
}

void Sweep::check_trials(const std::map<std::string, std::string>& divergences) {
  int64_t needed_bytes = 0;
  int64_t merged_bytes = 0;  // Only the best trial is merged.
  std::set<std::string> held_out_sets;
  for (int64_t index = 0; index < config_.sweep->trials(); ++index) {
    const std::unique_ptr<TrainingRun> run = open_trial(index);
    const OutputFolder* const output = run->output();
    judge_->check(run->job());
    held_out_sets.insert(run->job().inputs.fingerprints.at("eval_data"));
    TrialReport& trial = trials_.emplace_back(run->job().config.output->dir, trial_settings(config_, index));
    const auto diverged = divergences.find(trial.name());
    if (run->is_finished()) {
      trial.status = Status::kFinished;
    } else if (world_.root_says(diverged != divergences.end() && output->holds_same_run() &&
                                !to_replace_.contains(trial.name()))) {
      trial.status = Status::kDiverged;
      trial.failure = world_.is_root() ? diverged->second : "";
    } else if (output != nullptr) {
      merged_bytes = OutputSizes::of(RunInfo::of(run->job())).merged;
      needed_bytes += std::max<int64_t>(0, output->needed_bytes() - merged_bytes);
    }
    world_.phase("check", [&] {
      if (output != nullptr && trial.status != Status::kUnfinished) read_history(index, output->final_step());
    });
  }
  if (held_out_sets.size() > 1) {
    log::warn(
        "the seed also chooses the held-out rows, so the trials are ranked on different ones; to avoid "
        "that, give data.eval a file of its own");
  }
  world_.phase("check", [&] {
    const int64_t needed = needed_bytes + merged_bytes;
    const int64_t available = world_.is_root() ? free_bytes(config_.output->dir).value_or(needed) : needed;
    if (needed <= available) return;
    throw InputError(
        "{}: its disk has {} free, and the trials need {}; free some space, lower output.keep, or list fewer "
        "values",
        config_.output->dir, format_bytes(available), format_bytes(needed));
  });
}

// The user may have removed the file, which a checkpoint has too.
void Sweep::read_history(size_t index, std::optional<int64_t> final_step) {
  TrialReport& trial = trials_[index];
  const CheckpointFolders checkpoints(trial.dir);
  const std::vector<int64_t> steps = checkpoints.steps();
  fs::path file = fs::path(trial.dir) / kMetricsFile;
  if (!fs::exists(file) && !steps.empty()) file = checkpoints.folder(steps.front()) / kMetricsFile;
  if (!fs::exists(file) && trial.status == Status::kDiverged) return;
  const History history = History::parse(read_file(file));
  trial.evaluations = history.evaluations;
  if (trial.status != Status::kFinished) return;
  const std::string& metric = config_.train->best_metric;
  const EvalMetrics* const saved = history.evaluation_at(final_step.value_or(std::ssize(history.steps)));
  if (saved == nullptr || std::isnan((*saved)[metric])) {
    throw InputError(
        "{}: the finished trial has no {} for its adapter, so it cannot be ranked; choose another "
        "train.best_metric, or remove its folder to train it again",
        file.string(), metric);
  }
  trial.result = *saved;
}

std::string Sweep::train(StopRule& stop) {
  const Job first = jobs_->job(0);
  ShardedModel base(first.model, first.placement, world_);
  base.load();
  const StopSignals signals(world_);
  std::string stopped_by;
  for (const Wave& wave : jobs_->waves()) {
    std::vector<size_t> indices;
    for (size_t index = wave.first; index < wave.end; ++index) {
      if (trials_[index].status == Status::kUnfinished) indices.push_back(index);
    }
    if (indices.empty()) continue;
    stopped_by = stop.reason(/*is_step=*/true, 0, world_);
    if (stopped_by.empty()) stopped_by = train_wave(indices, base, stop);
    if (!stopped_by.empty()) break;
  }
  base.unload();
  overwrite_ = false;
  return stopped_by;
}

std::string Sweep::train_wave(const std::vector<size_t>& indices, const ShardedModel& base, StopRule& stop) {
  struct Member {
    std::unique_ptr<TrainingRun> run;
    std::unique_ptr<ShardedModel> model;
    std::unique_ptr<ActiveRun> active;
  };
  std::vector<Member> members;
  for (const size_t index : indices) {
    log::info("{} of {}: {}", trials_[index].name(), trials_.size(),
              describe_settings(trials_[index].settings));
    auto& [run, model, active] = members.emplace_back(open_trial(index));
    model = std::make_unique<ShardedModel>(run->job().model, run->job().placement, world_);
    model->share_base(base);
    run->attach(*model);
  }
  std::vector<ActiveRun*> runs;
  runs.reserve(members.size());
  // Only now, since the memory plan counts the optimizers and attaching apart.
  for (auto& [run, model, active] : members) runs.push_back((active = run->begin(*model, *judge_)).get());
  for (const size_t index : indices) to_replace_.erase(trials_[index].name());
  save_report();
  std::string stopped_by = train_together(runs, RunRole::kTrial, *judge_, stop, world_);
  for (size_t i = 0; i < members.size(); ++i) {
    auto& [run, model, active] = members[i];
    TrialReport& trial = trials_[indices[i]];
    trial.evaluations = active->history().evaluations;
    trial.failure = active->divergence();
    if (!trial.failure.empty()) trial.status = Status::kDiverged;
    if (const std::optional<RunResult>& result = active->result()) {
      run->save(*model, *result);
      trial.status = Status::kFinished;
      trial.result = *result->history.evaluation_at(result->final_step);
    }
    trackers_.push_back(active->take_trackers());
    active.reset();
    model->unload();
  }
  save_report();
  return stopped_by;
}

SweepReport Sweep::report() const { return {config_.train->best_metric, trials_}; }

void Sweep::catch_up_trackers() {
  for (size_t index = 0; index < trials_.size(); ++index) {
    if (trials_[index].status == Status::kFinished) open_trial(index)->catch_up_trackers();
  }
}

void Sweep::save_report() const {
  world_.phase("save", [&] {
    if (world_.is_root()) SweepRecord::write(config_.output->dir, report(), to_replace_);
  });
}

std::unique_ptr<TrainingRun> Sweep::best_run() {
  const SweepReport ranked = report();
  const std::string dir = world_.from_root(ranked.best() != nullptr ? ranked.best()->dir : "");
  if (dir.empty()) return nullptr;
  return open_trial(std::ranges::find(trials_, dir, &TrialReport::dir) - trials_.begin());
}

}  // namespace peftrun
