#include <ATen/Parallel.h>

#include <nlohmann/json.hpp>

#include "comm/liveness/signals.hpp"
#include "commands.hpp"
#include "config/device_batch.hpp"
#include "config/sections/adapter.hpp"
#include "config/sections/output.hpp"
#include "core/console/log.hpp"
#include "core/strings.hpp"
#include "merge/merge.hpp"
#include "train/earlier_start.hpp"
#include "train/training_loop.hpp"
#include "train_summary.hpp"

namespace peftrun {
namespace {

// From the saved files, so the adapter is safe whatever becomes of the merge.
void merge_output(const Job& job, const std::optional<OutputFolder>& output, World& world) {
  const Config& config = job.config;
  const MergeRequest request{.adapter = config.output->dir,
                             .base = job.weights_folder,
                             .output = fs::path(config.output->dir) / kMergedFolder,
                             .overwrite = true,
                             .is_part_of_run = true};
  const std::string summary = merge_adapter(request, at::get_num_threads(), world);
  world.phase("save", [&] {
    if (output) output->record_merge();
  });
  if (world.is_root()) fmt::print("{}", escape_controls(summary));
}

void check_adapters_unchanged(const Job& job, World& world) {
  world.phase("check", [&] {
    const std::optional<fs::path> file = world.is_root() ? job.adapter_files.replaced() : std::nullopt;
    if (!file) return;
    throw RunError(
        "{}: it was replaced during the run. The result in {} is whole, but builds on the earlier adapter; "
        "to build on the new one, train again with --overwrite",
        file->string(), job.config.output->dir);
  });
}

[[noreturn]] void stop_with(const std::string& report, World& world) {
  if (world.is_root()) fmt::print("{} The same command continues.\n", report);
  throw AgreedFailure(ExitCode::kStopped, report);
}

void train_and_save(const Job& job, std::optional<OutputFolder>& output, const StopRule& stop, World& world) {
  LoadedModel model(job, world);
  model.load();
  model.attach();
  const StopSignals signals(world);
  world.phase("attach", [&] {
    if (output) output->begin();
  });
  const auto [history, planned_steps, stopped_by] =
      train_adapter(job, model, output ? &*output : nullptr, stop, world);
  if (!stopped_by.empty()) {
    model.unload();
    stop_with(fmt::format("Stopped after step {} of {}, with a checkpoint saved: {}.", history.steps.size(),
                          planned_steps, stopped_by),
              world);
  }
  {
    const AdapterSpec adapter = model.combined_adapter();
    world.phase("save", [&] {
      if (output) output->save(adapter, history);
    });
  }
  model.unload();
  if (world.is_root()) fmt::print("{}", run_summary(job, history));
  if (!job.config.output->merged) return;
  if (const std::string reason = stop.reason(1, /*is_step=*/false, 0, world); !reason.empty())
    stop_with(fmt::format("Stopped before the merge: {}.", reason), world);
}

void run_job(const Config& config, const Config& loaded, const std::string& commit, bool overwrite,
             const StopRule& stop, World& world) {
  // A finished run has at most its merge left, which needs none of training's memory.
  const bool seems_finished = world.root_says(world.phase(
      "check", [&] { return world.is_root() && !overwrite && recorded_value(config, "/finished") == true; }));
  Job job = check_job(config, Purpose::kTrain, config.adapter->init_from, world,
                      seems_finished ? Venue::kElsewhere : Venue::kHere, commit);
  std::optional<OutputFolder> output;
  world.phase("check", [&] {
    if (world.is_root()) output.emplace(job, overwrite);
  });
  // Only a run that goes on keeps the batch and the commit of its first start.
  const bool has_other_batch = config.batch_ranks.value_or(world.size()) != world.size();
  if (overwrite && (has_other_batch || !commit.empty()) &&
      world.root_says(output && !output->holds_finished_run() && !output->checkpoint_to_continue())) {
    output.reset();
    if (!has_other_batch) return run_job(config, loaded, "", overwrite, stop, world);
    const Config afresh = world.phase("check", [&] { return with_batch_of(loaded, world.size()); });
    log::info("the run starts afresh, so its batch follows this job's ranks after all");
    announce_batch(afresh, world.size());
    return run_job(afresh, loaded, "", overwrite, stop, world);
  }
  bool needs_merge = config.output->merged;
  if (world.root_says(output && output->holds_finished_run())) {
    if (world.is_root())
      fmt::print("This run is already finished, in {}. Pass --overwrite to repeat it.\n",
                 escape_controls(config.output->dir));
    if (world.root_says(
            world.phase("check", [&] { return needs_merge && output && output->holds_whole_merge(); })))
      needs_merge = false;
  } else {
    if (seems_finished) fit_to_machine(job, world);
    train_and_save(job, output, stop, world);
  }
  if (needs_merge) merge_output(job, output, world);
  check_adapters_unchanged(job, world);
  world.phase("print", [&] {
    if (world.is_root()) fmt::print("{}", next_commands(job));
  });
}

}  // namespace

void run_train(const Config& config, const Config& loaded, const TrainOptions& options, World& world) {
  const StopRule stop = world.phase("check", [&] { return StopRule(options.stop_after); });
  run_job(config, loaded, recorded_commit(config, world), options.overwrite, stop, world);
}

}  // namespace peftrun
