#include "commands.hpp"
#include "config/sections/output.hpp"
#include "config/sweep.hpp"
#include "core/console/log.hpp"
#include "core/strings.hpp"

namespace peftrun {

void run_train(const Launch& launch, const TrainOptions& options, World& world) {
  const auto print = [&](const std::string& text) {
    if (world.is_root()) fmt::print("{}", text);
  };
  if (launch.config.sweep->trials() > 0)
    log::warn("train makes one run, and leaves the sweep section aside; `peftrun sweep` runs its trials");
  StopRule stop = world.phase("check", [&] { return StopRule(options.stop_after); });
  const std::unique_ptr<TrainingRun> run = TrainingRun::check(launch, options.overwrite, world);
  if (run->is_finished()) {
    print(fmt::format("This run is already finished, in {}. Pass --overwrite to repeat it.\n",
                      escape_controls(launch.config.output->dir)));
  } else {
    const auto [summary, stop_report] = train_alone(*run, stop, world);
    print(summary);
    if (!stop_report.empty()) {
      print(stop_report + " The same command resumes.\n");
      throw AgreedFailure(ExitCode::kStopped, stop_report);
    }
  }
  if (run->needs_merge()) print(escape_controls(run->merge()));
  run->check_inputs_unchanged();
  print(run->next_commands());
}

}  // namespace peftrun
