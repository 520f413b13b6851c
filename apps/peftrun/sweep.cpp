#include "train/sweep/sweep.hpp"

#include "commands.hpp"
#include "config/sections/output.hpp"
#include "core/console/log.hpp"
#include "core/strings.hpp"
#include "report/run_summary.hpp"
#include "train/sweep/sweep_folder.hpp"

namespace peftrun {

void run_sweep(const Config& config, const SweepOptions& options, World& world) {
  const auto print = [&](const std::string& text) {
    if (world.is_root() && !options.json) fmt::print("{}", escape_controls(text));
  };
  StopRule stop = world.phase("check", [&] { return StopRule(options.train.stop_after); });
  Sweep sweep(config, options.train.overwrite, world);
  std::string stopped_by;
  if (sweep.is_finished()) {
    log::info("this sweep is already finished; pass --overwrite to repeat it");
    sweep.save_report();
    sweep.catch_up_trackers();
  } else {
    stopped_by = sweep.train(stop);
  }
  const SweepReport report = sweep.report();
  if (world.is_root() && options.json)
    fmt::print("{}\n", report.json().dump(-1, ' ', false, Json::error_handler_t::replace));
  if (!stopped_by.empty()) {
    const std::string message = fmt::format("Stopped with checkpoints saved: {}.", stopped_by);
    print(message + " The same command resumes.\n");
    throw AgreedFailure(ExitCode::kStopped, message);
  }
  print(report.table());
  const std::unique_ptr<TrainingRun> best = sweep.best_run();
  if (!best) throw AgreedFailure(ExitCode::kFailed, "every trial has diverged; list lower learning rates");
  print(fmt::format("The best adapter is in {}, and the chart is {}.\n", best->job().config.output->dir,
                    (fs::path(config.output->dir) / kSweepChartFile).string()));
  if (world.is_root())
    print(advice_on_steps(RunInfo::of(best->job()), {.evaluations = report.best()->evaluations},
                          *report.best()->result));
  if (best->needs_merge()) print(best->merge());
  best->check_inputs_unchanged();
  print(best->next_commands());
}

}  // namespace peftrun
