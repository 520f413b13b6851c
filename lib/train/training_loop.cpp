#include "train/training_loop.hpp"

#include <algorithm>

#include "config/sections/output.hpp"
#include "config/sections/train.hpp"
#include "core/console/log.hpp"
#include "generate/generate.hpp"
#include "optim/schedule.hpp"
#include "report/step_display.hpp"
#include "train/joint_tasks.hpp"

namespace peftrun {
namespace {

std::string name_of(const ActiveRun& trial) { return fs::path(trial.job().config.output->dir).filename(); }

class StopRequest : public AgreedFailure {
 public:
  using AgreedFailure::AgreedFailure;
};

class TrainingLoop {
 public:
  TrainingLoop(std::vector<ActiveRun*> runs, RunRole role, AnswerJudge& judge, StopRule& stop, World& world)
      : runs_(std::move(runs)),
        is_sweep_(role == RunRole::kTrial),
        judge_(judge),
        stop_(stop),
        world_(world),
        longest_(*std::ranges::max(runs_, {},
                                   [](const ActiveRun* run) { return run->planned_steps() - run->step(); })),
        step_(longest_.step()),
        display_(objective_kind(longest_.job().config.train->objective), longest_.planned_steps(),
                 longest_.job().placement.compute.device, longest_.job().config.output->log_every,
                 longest_.steps_per_epoch()) {}

  std::string run() {
    announce();
    judge_.call_between_held_out_rewards([this] { stop_if_asked(/*is_step=*/false, 0); });
    std::string stopped_by;
    try {
      advance();
    } catch (const StopRequest& request) {
      stopped_by = request.what();
    } catch (const ScorerFailure& failure) {
      stopped_by = stop_.reason(/*is_step=*/false, 0, world_);  // A scheduler's signal ends the scorer too.
      if (stopped_by.empty()) save_and_fail(failure);
    }
    judge_.call_between_held_out_rewards(nullptr);
    drop_ended();
    for (ActiveRun* run : runs_) run->save();
    return stopped_by;
  }

 private:
  void announce() const {
    const Job& job = longest_.job();
    log::info(
        "training for {} steps on {} examples, {} gradient checkpointing, in micro-batches of up to {} "
        "tokens",
        longest_.planned_steps(), job.data.train.size(), job.placement.memory.recompute ? "with" : "without",
        job.placement.memory.micro_batch_tokens);
    if (longest_.planned_steps() == 1 && learning_rate_at(*job.config.train, 0, 1) == 0)
      log::warn(
          "the only step is a warm-up step with learning rate 0, so nothing is learned; set train.warmup=0");
  }

  [[noreturn]] void save_and_fail(const ScorerFailure& failure) {
    drop_ended();
    for (ActiveRun* run : runs_) run->save();
    throw AgreedFailure(
        failure.code(),
        fmt::format("{}\nA checkpoint was saved, and the same command resumes.", failure.what()));
  }

  void advance() {
    while (true) {
      std::vector<ActiveRun*> due;
      std::ranges::copy_if(runs_, std::back_inserter(due), &ActiveRun::is_evaluation_due);
      if (!due.empty()) {
        stop_if_asked(/*is_step=*/false, evaluation_seconds(due));
        evaluate(due);
      }
      for (ActiveRun* run : runs_) {
        if (run->divergence().empty()) run->is_at_end() ? run->conclude() : run->save_if_due();
      }
      drop_ended();
      if (runs_.empty()) return;
      stop_if_asked(/*is_step=*/true, step_seconds_);
      take_steps();
      drop_ended();
    }
  }

  // Before work that would take `seconds`.
  void stop_if_asked(bool is_step, double seconds) const {
    for (const ActiveRun* run : runs_) seconds += run->save_seconds();
    if (const std::string reason = stop_.reason(is_step, seconds, world_); !reason.empty())
      throw StopRequest(ExitCode::kStopped, reason);
  }

  void drop_ended() {
    for (const ActiveRun* run : runs_) {
      if (is_sweep_ && !run->divergence().empty()) log::warn("{}: {}", name_of(*run), run->divergence());
    }
    std::erase_if(runs_, [](const ActiveRun* run) { return run->result() || !run->divergence().empty(); });
  }

  void take_steps() {
    std::vector<Trainer*> trainers(runs_.size());
    std::ranges::transform(runs_, trainers.begin(), [](ActiveRun* run) { return &run->trainer(); });
    display_.before_step(step_);
    world_.lockstep(fmt::format("step {}", ++step_), [&] {
      const std::vector<Trainer::StepResult> results = Trainer::take_steps(trainers);
      std::vector<StepMetrics> taken;
      for (size_t i = 0; i < results.size(); ++i) {
        const auto& [metrics, divergence] = results[i];
        divergence.empty() ? runs_[i]->record(taken.emplace_back(metrics)) : runs_[i]->diverge(divergence);
      }
      if (!taken.empty()) is_sweep_ ? display_.show_wave(step_, taken) : display_.show(taken.front());
      step_seconds_ = std::max(results.front().metrics.seconds, 0.9 * step_seconds_);
    });
    stop_.count_step();
  }

  // Until one has been timed, a token's forward pass counts as half of its training, or a quarter of
  // that and its sampling.
  double evaluation_seconds(const std::vector<ActiveRun*>& due) const {
    if (evaluation_seconds_) return *evaluation_seconds_ * static_cast<double>(due.size());
    const History& history = due.front()->history();
    if (history.steps.empty()) return 0;
    if (const JobShape& shape = due.front()->job().shape;
        shape.needs.samples()) {  // It heeds a stop meanwhile.
      return step_seconds_ / 4 * static_cast<double>(shape.data.eval.sampled_answers) /
             static_cast<double>(shape.data.train.sampled_answers);
    }
    return step_seconds_ / 2 * static_cast<double>(due.front()->job().data.eval.total_tokens()) /
           static_cast<double>(history.steps.back().tokens);
  }

  void evaluate(const std::vector<ActiveRun*>& due) {
    const Stopwatch stopwatch;
    world_.lockstep(fmt::format("evaluation after step {}", step_), [&] {
      JointTasks tasks([&] { stop_if_asked(/*is_step=*/false, 0); });
      for (ActiveRun* run : due)
        tasks.add(run->eval_objective(), run->model(), every_example(run->job().data.eval));
      const std::vector<Scores> scores = tasks.compute();
      // First, so that a stop saves none of them.
      for (size_t i = 0; i < due.size(); ++i) due[i]->diverge_unless_finite(scores[i].loss, "on data.eval");
      for (size_t i = 0; i < due.size(); ++i) {
        ActiveRun& run = *due[i];
        EvalMetrics evaluation{run.step(), scores[i]};
        if (run.divergence().empty()) judge_answers(run, evaluation);
        run.record(evaluation);
        is_sweep_ ? display_.show_trial(name_of(run), evaluation) : display_.show(evaluation);
      }
    });
    evaluation_seconds_ = stopwatch.seconds() / static_cast<double>(due.size());
  }

  void judge_answers(ActiveRun& run, EvalMetrics& evaluation) try {
    judge_.judge(run.job(), run.model(), evaluation, [&] { stop_if_asked(/*is_step=*/false, 0); });
  } catch (const ModelOverflow& overflow) {
    run.diverge(overflow.what());
  }

  std::vector<ActiveRun*> runs_;  // Those that have not ended.
  bool is_sweep_;
  AnswerJudge& judge_;
  StopRule& stop_;
  World& world_;
  const ActiveRun& longest_;  // It had the most steps left, so the progress is counted in its steps.
  int64_t step_;
  StepDisplay display_;
  // What the next of each is expected to take: a step of all, and an evaluation of one.
  double step_seconds_ = 0;
  std::optional<double> evaluation_seconds_;
};

}  // namespace

std::string train_together(std::vector<ActiveRun*> runs, RunRole role, AnswerJudge& judge, StopRule& stop,
                           World& world) {
  return TrainingLoop(std::move(runs), role, judge, stop, world).run();
}

}  // namespace peftrun
