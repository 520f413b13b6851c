#include "commands.hpp"
#include "config/sections/adapter.hpp"
#include "config/sections/distributed.hpp"
#include "core/strings.hpp"
#include "data/cache/token_cache.hpp"
#include "train/job.hpp"

namespace peftrun {

void run_prepare(Config config, World& world) {
  // The node with the network is seldom the one with the GPUs, and neither cache depends on them.
  config.distributed->device = DeviceChoice::kCpu;
  config.distributed->shard_over = {};
  config.distributed->offload = Offload::kAuto;
  const Job job = check_job(config, Purpose::kTrain, config.adapter->init_from, world, Venue::kElsewhere);
  if (!job.data.is_cached) {
    throw AgreedFailure(
        ExitCode::kFailed,
        "the files are downloaded, but the tokens could not be cached; set PEFTRUN_CACHE to a "
        "folder that can be written and has room");
  }
  if (!world.is_root()) return;
  fmt::print("The model is in {}.\n", escape_controls(job.weights_folder.string()));
  fmt::print("The tokens of {} training and {} evaluation examples are in {}.\n", job.data.train.size(),
             job.data.eval.size(), escape_controls(default_cache_folder().string()));
  fmt::print("This config now trains with HF_HUB_OFFLINE=1.\n");
}

}  // namespace peftrun
