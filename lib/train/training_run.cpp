#include "train/training_run.hpp"

#include <ATen/Parallel.h>

#include "comm/liveness/signals.hpp"
#include "config/sections/data.hpp"
#include "config/sections/output.hpp"
#include "config/sections/train.hpp"
#include "engine/init/initialize.hpp"
#include "merge/merge.hpp"
#include "report/event_log.hpp"
#include "report/loss_chart.hpp"
#include "report/model_card.hpp"
#include "report/run_summary.hpp"
#include "train/training_loop.hpp"

namespace peftrun {

TrainingRun::TrainingRun(const Launch& launch, const TrainOptions& options, World& world)
    : world_(world), stop_(world.phase("check", [&] { return StopRule(options.stop_after); })) {
  check(launch, options.overwrite);
}

void TrainingRun::check(const Launch& launch, bool overwrite) {
  // A finished run has at most its merge left, which needs none of training's memory.
  const bool seems_finished = launch.earlier.finished && !overwrite;
  JobRequest request = launch.request();
  request.commit = launch.earlier.commit;
  job_.emplace(check_job(request, world_, seems_finished ? MemoryCheck::kSkip : MemoryCheck::kNow));
  world_.phase("check", [&] {
    if (world_.is_root())
      output_.emplace(info(), BatchPlan(job_->data.train, *job_->config.train, job_->config.data->shuffle),
                      overwrite);
  });
  is_finished_ = world_.root_says(output_ && output_->holds_finished_run());
  if (is_finished_) return;
  // Only a run that resumes keeps the batch size and the commit of its first launch.
  if (overwrite && launch.inherits_settings(world_.size()) &&
      world_.root_says(output_ && !output_->checkpoint_to_resume())) {
    output_.reset();
    job_.reset();
    return check(launch.afresh(world_), overwrite);
  }
  if (seems_finished) fit_to_machine(*job_, world_);
}

TrainingRun::Outcome TrainingRun::train() {
  ShardedModel model(job_->model, job_->placement, world_);
  model.load();
  model.attach();
  if (!world_.root_says(output_ && output_->checkpoint_to_resume())) {
    world_.lockstep("attach", [&] {
      initialize_adapter(model.policy(), job_->model.adapter, job_->data.train, job_->model.seed,
                         model.pass_context(), model.everyone());
    });
  }
  const StopSignals signals(world_);
  world_.phase("attach", [&] {
    if (output_) output_->begin(EventLog::new_name());
  });
  const auto [history, planned_steps, stopped_by] =
      train_adapter(info(), job_->data, model, output_ ? &*output_ : nullptr, stop_, world_);
  if (!stopped_by.empty()) {
    model.unload();
    return {.stop_report = fmt::format("Stopped after step {} of {}, with a checkpoint saved: {}.",
                                       history.steps.size(), planned_steps, stopped_by)};
  }
  {
    const AdapterSpec adapter = model.combined_adapter();
    world_.phase("save", [&] {
      if (output_)
        output_->save(adapter, loss_chart(history), model_card(info(), job_->data, adapter, history));
    });
  }
  model.unload();
  const std::string reason = job_->config.output->merged ? stop_.reason(1, /*is_step=*/false, 0, world_) : "";
  return {run_summary(info(), history, job_->placement.compute.device),
          reason.empty() ? "" : fmt::format("Stopped before the merge: {}.", reason)};
}

bool TrainingRun::needs_merge() {
  if (!job_->config.output->merged) return false;
  return !is_finished_ ||
         !world_.root_says(world_.phase("check", [&] { return output_ && output_->holds_whole_merge(); }));
}

// From the saved files, so the adapter is safe whatever becomes of the merge.
std::string TrainingRun::merge() {
  const std::string& folder = job_->config.output->dir;
  const MergeRequest request{.adapter = folder,
                             .base = job_->inputs.weights_folder,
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
        world_.is_root() ? job_->inputs.adapter_files.replaced() : std::nullopt;
    if (!file) return;
    throw RunError(
        "{}: it was replaced during the run. The result in {} is whole, but builds on the earlier adapter; "
        "to build on the new one, train again with --overwrite",
        file->string(), job_->config.output->dir);
  });
}

std::string TrainingRun::next_commands() const {
  return world_.phase("print", [&] {
    return world_.is_root() ? peftrun::next_commands(info(), job_->data, job_->placement) : std::string();
  });
}

}  // namespace peftrun
