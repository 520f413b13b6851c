#include "engine/init/initialize.hpp"

#include <ATen/core/grad_mode.h>

#include "core/console/log.hpp"
#include "core/stopwatch.hpp"
#include "core/units.hpp"
#include "device/memory.hpp"
#include "engine/init/eva.hpp"
#include "engine/init/pissa.hpp"

namespace peftrun {

void initialize_adapter(PeftModel& model, const AdapterSpec& spec, const Dataset& data, uint64_t seed,
                        const PassContext& base, Collectives& everyone) {
  if (spec.init == AdapterInit::kDefault) return;
  const at::NoGradGuard no_grad;
  const Stopwatch stopwatch;
  std::string source = "by PiSSA, from the weights";
  if (spec.init == AdapterInit::kPissa) {
    initialize_pissa(model.adapter, spec, base, everyone);
  } else {
    const EvaSample sample = EvaSample::draw(data, seed);
    initialize_eva(model, spec, sample, base, everyone);
    source = fmt::format("by EVA, from {} tokens of {} examples", sample.observed_tokens, sample.examples);
  }
  model.adapter.parameters_changed();
  synchronize(base.compute.device);
  release_freed_memory(base.compute.device);
  log::info("initialized the adapter {}, in {}", source, format_duration(stopwatch.seconds()));
}

}  // namespace peftrun
