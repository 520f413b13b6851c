#include "commands.hpp"
#include "core/strings.hpp"
#include "data/cache/token_cache.hpp"
#include "job/job.hpp"

namespace peftrun {

void run_prepare(const Launch& launch, World& world) {
  const Job job = prepare_job(launch.request(), world);
  if (!world.is_root()) return;
  fmt::print("The model is in {}.\n", escape_controls(job.inputs.weights_folder.string()));
  fmt::print("The tokens of {} training and {} evaluation examples are in {}.\n", job.data.train.size(),
             job.data.eval.size(), escape_controls(default_cache_folder().string()));
  fmt::print("This config now trains with HF_HUB_OFFLINE=1.\n");
}

}  // namespace peftrun
