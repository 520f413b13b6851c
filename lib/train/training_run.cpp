#include "train/training_run.hpp"

#include <ATen/Parallel.h>

#include "config/sections/output.hpp"
#include "config/sections/train.hpp"
#include "engine/init/initialize.hpp"
#include "merge/merge.hpp"
#include "report/loss_chart.hpp"
#include "report/model_card.hpp"
#include "report/run_summary.hpp"

namespace peftrun {

void check_trackers(const Config& config, World& world) {
  world.phase("check", [&] {
    if (world.is_root()) Trackers::check(config);
  });
}

TrainingRun::TrainingRun(Job job, bool overwrite, World& world) : world_(world), job_(std::move(job)) {
  world_.phase("check", [&] {
    if (world_.is_root())
      output_.emplace(RunInfo::of(job_), batch_plan(job_.config, job_.data.train), overwrite);
  });
  is_finished_ = world_.root_says(output_ && output_->holds_finished_run());
}

std::unique_ptr<TrainingRun> TrainingRun::check(const Launch& launch, bool overwrite, World& world) {
  check_trackers(launch.config, world);
  // A finished run has at most its merge left, which needs none of training's memory.
  const bool seems_finished = launch.earlier.finished && !overwrite;
  JobRequest request = launch.request();
  request.commit = launch.earlier.commit;
  auto run = std::make_unique<TrainingRun>(
      check_job(request, world, seems_finished ? MemoryCheck::kSkip : MemoryCheck::kNow), overwrite, world);
  if (run->is_finished_) {
    run->catch_up_trackers();
    return run;
  }
  // Only a run that resumes keeps the batch size and the commit of its first launch.
  if (overwrite && launch.inherits_settings(world.size()) &&
      world.root_says(run->output_ && !run->output_->checkpoint_to_resume())) {
    run.reset();
    return check(launch.afresh(world), overwrite, world);
  }
  if (seems_finished) fit_to_machine(run->job_, world);
  return run;
}

void TrainingRun::catch_up_trackers() const {
  world_.phase("check", [&] {
    if (output_) Trackers::catch_up(RunInfo::of(job_), *output_);
  });
}

void TrainingRun::attach(ShardedModel& model) {
  model.attach();
  if (world_.root_says(output_ && output_->checkpoint_to_resume())) return;
  world_.lockstep("attach", [&] {
    initialize_adapter(model.policy(), job_.model.adapter, job_.data.train, job_.model.seed,
                       model.pass_context(), model.everyone());
  });
}

std::unique_ptr<ActiveRun> TrainingRun::begin(ShardedModel& model, AnswerJudge& judge) {
  world_.phase("attach", [&] {
    if (output_) output_->begin(EventLog::new_name());
  });
  return ActiveRun::open(job_, model, judge, output_ ? &*output_ : nullptr, world_);
}

void TrainingRun::save(ShardedModel& model, const RunResult& result) {
  const AdapterSpec adapter = model.combined_adapter();
  world_.phase("save", [&] {
    if (output_)
      output_->save(adapter, result.final_step,
                    loss_chart(result.history, objective_info(job_.config.train->objective)),
                    model_card(RunInfo::of(job_), job_.data, adapter, result));
  });
}

bool TrainingRun::needs_merge() {
  if (!job_.config.output->merged) return false;
  return !is_finished_ ||
         !world_.root_says(world_.phase("check", [&] { return output_ && output_->holds_whole_merge(); }));
}

// From the saved files, so the adapter is safe whatever becomes of the merge.
std::string TrainingRun::merge() {
  const std::string& folder = job_.config.output->dir;
  const MergeRequest request{.adapter = folder,
                             .base = job_.inputs.weights_folder,
                             .output = fs::path(folder) / kMergedFolder,
                             .overwrite = true,
                             .is_part_of_run = true};
  std::string summary = merge_adapter(request, at::get_num_threads(), world_);
  world_.phase("save", [&] {
    if (output_) output_->record_merge();
  });
  return summary;
}

void TrainingRun::check_inputs_unchanged() {
  world_.phase("check", [&] {
    const std::optional<fs::path> file =
        world_.is_root() ? job_.inputs.adapter_files.replaced() : std::nullopt;
    if (!file) return;
    throw RunError(
        "{}: it was replaced during the run. The result in {} is whole, but builds on the earlier adapter; "
        "to build on the new one, train again with --overwrite",
        file->string(), job_.config.output->dir);
  });
}

std::string TrainingRun::next_commands() const {
  return world_.phase("print", [&] {
    return world_.is_root() ? peftrun::next_commands(RunInfo::of(job_), job_.data, job_.placement)
                            : std::string();
  });
}

}  // namespace peftrun
