// Usage: probe_profile CONFIG [KEY=VALUE...]
// Takes two training steps, and prints the second's time and its events as JSON: on a GPU every kernel and
// copy, and on the CPU LibTorch's operators, whose times include those that they call.

#include <torch/csrc/autograd/profiler_kineto.h>

#include <map>
#include <nlohmann/json.hpp>

#include "config/load.hpp"
#include "config/sections/adapter.hpp"
#include "device/memory.hpp"
#include "job/job.hpp"
#include "run_probe.hpp"
#include "train/trainer.hpp"

namespace peftrun {
namespace {

namespace profiler = torch::autograd::profiler;
namespace options = torch::profiler::impl;

struct EventCost {
  int64_t calls = 0;
  double seconds = 0;
};

Json profile_step(Trainer& trainer, at::Device device) {
  const options::ProfilerConfig config(options::ProfilerState::KINETO);
  const std::set activities{device.is_cuda() ? options::ActivityType::CUDA : options::ActivityType::CPU};
  profiler::prepareProfiler(config, activities);
  trainer.take_step();
  profiler::enableProfiler(config, activities);
  const double seconds = trainer.take_step().seconds;
  const auto recorded = profiler::disableProfiler();

  std::map<std::string, EventCost> costs;
  for (const profiler::KinetoEvent& event : recorded->events()) {
    if (event.deviceType() != device.type()) continue;
    EventCost& cost = costs[event.name()];
    ++cost.calls;
    cost.seconds += 1e-9 * static_cast<double>(event.durationNs());
  }
  Json events = Json::array();
  for (const auto& [name, cost] : costs)
    events.push_back({{"name", name}, {"calls", cost.calls}, {"seconds", cost.seconds}});
  return {{"seconds", seconds}, {"events", events}};
}

void probe(const std::vector<std::string>& words) {
  if (words.empty()) throw InputError("usage: probe_profile CONFIG [KEY=VALUE...]");
  keep_freed_memory();
  World world;
  const Config config = load_config(words.front(), std::span(words).subspan(1));
  const Job job = check_job({.config = config, .adapter = config.adapter->init_from}, world);
  ShardedModel model(job.model, job.placement, world);
  model.load();
  model.attach();
  world.lockstep("profile", [&] {
    Trainer trainer(job.config, job.data.train, model);
    if (trainer.plan().steps() < 2) throw InputError("the job has one step, and profiling takes two");
    fmt::print("{}\n", profile_step(trainer, job.placement.compute.device).dump());
  });
  model.unload();
}

}  // namespace
}  // namespace peftrun

int main(int argc, char** argv) { return peftrun::run_probe(peftrun::probe, argc, argv); }
