#include <cstdio>
#include <cstdlib>

#include "comm/liveness/signals.hpp"
#include "command_line.hpp"
#include "config/load.hpp"
#include "config/sections/distributed.hpp"
#include "core/console/log.hpp"
#include "core/process/supervisor_link.hpp"
#include "core/strings.hpp"
#include "device/memory.hpp"
#include "ranks.hpp"
#include "run/launch.hpp"

namespace peftrun {
namespace {

void run(int count, const char* const* arguments, World& world) {
  using Command = CommandLine::Command;
  check_same_build(world);
  world.check_same("command line", join(std::vector<std::string>(arguments + 1, arguments + count), "\n"));
  const CommandLine line = world.phase("check", [&] { return CommandLine::parse(count, arguments); });
  if (line.command == Command::kPrint) {
    if (world.is_root()) fmt::print("{}", line.text);
    return;
  }
  world.phase("check", [&] {
    check_launch(world);
    check_ranks(line, world);
  });
  if (line.command == Command::kMerge) return run_merge(line.merge, world);
  if (line.command == Command::kExport) return run_export(line.gguf, world);
  if (line.command == Command::kInspectAdapter) return run_inspect_adapter(line.inspect, world);
  if (line.command == Command::kPush) return run_push(line.push, world);
  if (line.command == Command::kGenerate) return run_generate(line.generate, world);
  if (line.command == Command::kDoctor) return run_doctor(line.doctor, world);
  const Config loaded = world.phase("check", [&] { return load_config(line.config_file, line.overrides); });
  world.check_same("config", to_yaml(loaded));
  if (line.command == Command::kTrain || line.command == Command::kSweep || line.command == Command::kEval)
    world.expect_progress(loaded.distributed->timeout_seconds);
  if (line.command == Command::kSweep) return run_sweep(loaded, line.sweep, world);
  const Launch launch = Launch::open(loaded, line.plan.machine.ranks.value_or(world.size()), world);
  if (line.command == Command::kPreview) return run_preview(launch, line.preview, world);
  if (line.command == Command::kPlan) return run_plan(launch, line.plan, world);
  if (line.command == Command::kTrain) return run_train(launch, line.train, world);
  if (line.command == Command::kEval) return run_eval(launch, line.eval, world);
  if (line.command == Command::kPrepare) return run_prepare(launch, world);
  if (world.is_root()) fmt::print("{}", escape_controls(to_yaml(launch.config)));
}

ExitCode run_job(int count, const char* const* arguments) {
  World world;
  try {
    world.lockstep("peftrun", [&] {
      run(count, arguments, world);
      world.phase("print", [] {
        if (std::fflush(stdout) != 0)
          throw RunError("cannot write the result to stdout; check where it goes");
      });
    });
    return ExitCode::kDone;
  } catch (const AgreedFailure& failure) {
    std::fflush(stdout);
    if (world.is_root() && failure.code() != ExitCode::kStopped) log::error(failure.what());
    // mpirun ends the job when the first rank exits, so none may leave before the message is out.
    world.exchange("");
    return failure.code();
  }
}

ExitCode run_process(int count, const char* const* arguments) {
  const std::optional<std::vector<std::string>> supervised = join_supervisor();
  if (!supervised) {
    start_ranks_if_asked(count, arguments);
    return run_job(count, arguments);
  }
  std::vector<const char*> words;
  for (const std::string& word : *supervised) words.push_back(word.c_str());
  report_exit(run_job(static_cast<int>(words.size()), words.data()));
  return ExitCode::kDone;  // Another code would only make mpirun slow to end.
}

}  // namespace
}  // namespace peftrun

// NOLINTNEXTLINE(bugprone-exception-escape): lockstep lets only AgreedFailure out.
int main(int count, char** arguments) {
  peftrun::prepare_signals();
  peftrun::keep_freed_memory();
  // Everything of ours is closed by now. LibTorch's own destructors would only take time to unregister its
  // operators.
  std::_Exit(static_cast<int>(peftrun::run_process(count, arguments)));
}
