#include "ranks.hpp"

#include "comm/launcher/supervisor.hpp"
#include "comm/launcher/task_variables.hpp"
#include "config/load.hpp"
#include "config/overrides.hpp"
#include "config/sections/distributed.hpp"
#include "core/console/log.hpp"
#include "device/gpu.hpp"

namespace peftrun {
namespace {

constexpr int kMostRanksOnHost = 256;  // Each takes hundreds of megabytes, so more is a slip.

DeviceChoice device_of(const CommandLine& line) {
  using Command = CommandLine::Command;
  if (line.command == Command::kMerge) return DeviceChoice::kCpu;
  if (line.command == Command::kDoctor) return line.doctor.device;
  if (line.command == Command::kGenerate)
    return config_from_overrides(line.generate.request.overrides).distributed->device;
  return load_config(line.config_file, line.overrides).distributed->device;
}

// What `auto` stands for.
int automatic_ranks(const CommandLine& line) {
  if (device_of(line) == DeviceChoice::kCpu) return 1;
  return std::max(1, static_cast<int>(survey_gpus().visible.size()));
}

}  // namespace

void start_ranks_if_asked(int count, const char* const* arguments) {
  if (is_launched_task()) return;
  int ranks = 1;
  // The command reads the same again, and then gives any notice or error.
  log::set_speaking(false);
  try {
    const CommandLine line = CommandLine::parse(count, arguments);
    ranks = line.has_auto_ranks ? automatic_ranks(line) : line.ranks.value_or(1);
  } catch (const std::exception&) {
    ranks = 1;
  }
  log::set_speaking(true);
  if (ranks > 1 && ranks <= kMostRanksOnHost) supervise_ranks(ranks);
}

void check_ranks(const CommandLine& line, const World& world) {
  if (line.ranks.value_or(world.size()) == world.size()) return;
  if (!is_launched_task()) {
    throw InputError("--ranks {} is too many for one host; give at most {}, or use mpirun for several hosts",
                     *line.ranks, kMostRanksOnHost);
  }
  throw InputError(
      "--ranks is {}, but mpirun or srun started this job with {}; remove --ranks, or run peftrun without "
      "the "
      "launcher",
      *line.ranks, world.size());
}

}  // namespace peftrun
