#include "train/loaded_model.hpp"

#include <numeric>

#include "adapter/combine.hpp"
#include "comm/placement/placement.hpp"
#include "config/sections/distributed.hpp"
#include "config/sections/model.hpp"
#include "config/sections/train.hpp"
#include "core/console/log.hpp"
#include "core/stopwatch.hpp"
#include "core/units.hpp"
#include "device/memory.hpp"

namespace peftrun {

void LoadedModel::load(const Connect& connect_group) {
  const Compute& compute = job_.compute;
  log::info("{} rank{} on {}, computing in {}{}", world_.size(), world_.size() == 1 ? "" : "s",
            describe_device(compute.device), dtype_name(compute.dtype),
            compute.reference ? " with the reference kernels" : "");
  const Stopwatch stopwatch;
  world_.lockstep("load", [&] {
    const double timeout = job_.config.distributed->timeout_seconds;
    gpu_watchdog_ = watch_gpu(world_, compute.device, timeout);
    everyone_ = connect_group(world_, Group::of_all(world_), compute.device, timeout);
    const bool is_everyone = std::ssize(job_.shard_group.ranks) == world_.size();
    shard_group_ = is_everyone ? everyone_ : connect_group(world_, job_.shard_group, compute.device, timeout);
    release_freed_memory(compute.device);  // The tokenizer's, above all.
    base_ = ShardedBase::load(job_.model, Storage::from(*job_.config.model, compute.dtype), compute,
                              job_.memory.offload_weights, *shard_group_, world_);
    release_freed_memory(compute.device);
    window_.emplace(*base_, *shard_group_, compute, [this] {
      if (gpu_watchdog_) gpu_watchdog_->mark();
    });
  });
  log::info("loaded {:.1f}M parameters as {} in {}; each rank keeps {}{}",
            static_cast<double>(job_.model.parameters()) / 1e6, format_bytes(base_->whole_bytes()),
            format_duration(stopwatch.seconds()), format_bytes(base_->shard_bytes()),
            job_.memory.offload_weights ? " in host memory" : "");
}

void LoadedModel::for_each_block(const char* phase,
                                 const std::function<void(int, const WeightSource&)>& visit) {
  world_.lockstep(phase, [&] {
    std::vector<int> blocks(job_.model.spec.layers);
    std::iota(blocks.begin(), blocks.end(), 0);
    window_->plan(blocks);
    for (const int layer : blocks) visit(layer, window_->acquire(layer).weights());
  });
}

void LoadedModel::attach() {
  world_.phase("attach", [&] {
    const auto network = [&](const AdapterSpec& spec) {
      return std::make_unique<Network>(spec, job_.frozen, job_.model.spec, job_.config.train->seed,
                                       world_.size(), job_.compute);
    };
    policy_ = network(job_.adapter);
    if (job_.reference) reference_ = network(*job_.reference);
  });
  if (adapter().needs_base() || (reference_ && reference()->needs_base())) {
    for_each_block("attach", [&](int layer, const WeightSource& weights) {
      adapter().measure_base(layer, weights, job_.compute);
      if (reference_) reference()->measure_base(layer, weights, job_.compute, &adapter());
    });
    release_freed_memory(job_.compute.device);
  }
  if (job_.adapter.changes.empty()) return;
  log::info("attached {}: {:.2f}M parameters", job_.adapter.describe(),
            static_cast<double>(adapter().parameter_count()) / 1e6);
}

AdapterSpec LoadedModel::combined_adapter() {
  Combiner combiner(job_.adapter, job_.frozen);
  if (combiner.needs_base()) {
    for_each_block("save", [&](int layer, const WeightSource& weights) {
      if (world_.is_root()) combiner.add_block(layer, adapter(), weights, job_.compute);
    });
  }
  return world_.phase("save", [&] { return world_.is_root() ? combiner.finish(adapter()) : AdapterSpec(); });
}

void LoadedModel::unload() {
  world_.phase("unload", [&] { synchronize(job_.compute.device); });
  world_.lockstep("unload", [&] {
    reference_.reset();
    policy_.reset();
    window_.reset();
    base_.reset();
    shard_group_.reset();
    everyone_.reset();
    release_freed_memory(job_.compute.device);
    gpu_watchdog_.reset();
  });
}

}  // namespace peftrun
