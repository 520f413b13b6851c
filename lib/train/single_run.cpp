#include "train/single_run.hpp"

#include "comm/liveness/signals.hpp"
#include "config/sections/output.hpp"
#include "report/run_summary.hpp"
#include "train/training_loop.hpp"

namespace peftrun {

TrainOutcome train_alone(TrainingRun& run, StopRule& stop, World& world) {
  const Job& job = run.job();
  AnswerJudge judge(job.config, world);
  judge.check(job);
  ShardedModel model(job.model, job.placement, world);
  model.load();
  run.attach(model);
  const StopSignals signals(world);
  std::unique_ptr<ActiveRun> active = run.begin(model, judge);
  const std::string stopped_by = train_together({active.get()}, RunRole::kAlone, judge, stop, world);
  if (!active->divergence().empty()) throw AgreedFailure(ExitCode::kFailed, active->divergence());
  const std::optional<RunResult> result = active->result();
  const std::string stop_report = fmt::format("Stopped after step {} of {}, with a checkpoint saved: {}.",
                                              active->step(), active->planned_steps(), stopped_by);
  if (result) run.save(model, *result);
  const std::unique_ptr<Trackers> trackers = active->take_trackers();
  active.reset();
  model.unload();
  if (!result) return {.stop_report = stop_report};
  stop.count_step();  // The saved result is progress too.
  const std::string reason = job.config.output->merged ? stop.reason(/*is_step=*/false, 0, world) : "";
  return {run_summary(RunInfo::of(job), *result, job.placement.compute.device),
          reason.empty() ? "" : fmt::format("Stopped before the merge: {}.", reason)};
}

}  // namespace peftrun
