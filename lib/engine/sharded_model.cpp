#include "engine/sharded_model.hpp"

#include <numeric>

#include "adapter/combine.hpp"
#include "comm/placement/placement.hpp"
#include "core/console/log.hpp"
#include "core/stopwatch.hpp"
#include "core/units.hpp"
#include "device/memory.hpp"

namespace peftrun {

void ShardedModel::load(const Connect& connect_group) {
  const Compute& compute = placement_.compute;
  log::info("{} rank{} on {}, computing in {}{}", world_.size(), world_.size() == 1 ? "" : "s",
            describe_device(compute.device), dtype_name(compute.dtype),
            compute.reference ? " with the reference kernels" : "");
  const Stopwatch stopwatch;
  world_.lockstep("load", [&] {
    const double timeout = placement_.timeout_seconds;
    gpu_watchdog_ = watch_gpu(world_, compute.device, timeout);
    everyone_ = connect_group(world_, Group::of_all(world_), compute.device, timeout);
    const bool is_everyone = std::ssize(placement_.shard_group.ranks) == world_.size();
    shard_group_ =
        is_everyone ? everyone_ : connect_group(world_, placement_.shard_group, compute.device, timeout);
    release_freed_memory(compute.device);  // The tokenizer's, above all.
    base_ = ShardedBase::load(setup_.units, setup_.storage, compute, placement_.memory.offload_weights,
                              *shard_group_, world_);
    release_freed_memory(compute.device);
    window_.emplace(*base_, *shard_group_, compute, [this] {
      if (gpu_watchdog_) gpu_watchdog_->mark();
    });
  });
  log::info("loaded {:.1f}M parameters as {} in {}; each rank keeps {}{}",
            static_cast<double>(setup_.units.parameters()) / 1e6, format_bytes(base_->whole_bytes()),
            format_duration(stopwatch.seconds()), format_bytes(base_->shard_bytes()),
            placement_.memory.offload_weights ? " in host memory" : "");
}

void ShardedModel::for_each_block(const char* phase,
                                  const std::function<void(int, const WeightSource&)>& visit) {
  world_.lockstep(phase, [&] {
    std::vector<int> blocks(setup_.units.spec.layers);
    std::iota(blocks.begin(), blocks.end(), 0);
    window_->plan(blocks);
    for (const int layer : blocks) visit(layer, window_->acquire(layer).weights());
  });
}

void ShardedModel::attach() {
  world_.phase("attach", [&] {
    const auto make = [&](const AdapterSpec& spec) {
      return std::make_unique<PeftModel>(spec, setup_.frozen, setup_.units.spec, setup_.seed, world_.size(),
                                         placement_.compute);
    };
    policy_ = make(setup_.adapter);
    if (setup_.reference) reference_ = make(*setup_.reference);
  });
  if (policy_->adapter.needs_base() || (reference_ && reference_->adapter.needs_base())) {
    for_each_block("attach", [&](int layer, const WeightSource& weights) {
      policy_->adapter.measure_base(layer, weights, placement_.compute);
      if (reference_) reference_->adapter.measure_base(layer, weights, placement_.compute, &policy_->adapter);
    });
    release_freed_memory(placement_.compute.device);
  }
  // Allocated in the first pass, they would leave holes among its activations.
  if (placement_.memory.keeps_weights)
    for_each_block("attach", [&](int layer, const WeightSource& weights) {
      policy_->decoder.keep_weights(layer, weights);
    });
  if (setup_.adapter.changes.empty()) return;
  log::info("attached {}: {:.2f}M parameters", setup_.adapter.describe(),
            static_cast<double>(policy_->adapter.parameter_count()) / 1e6);
}

AdapterSpec ShardedModel::combined_adapter() {
  Combiner combiner(setup_.adapter, setup_.frozen);
  if (combiner.needs_base()) {
    for_each_block("save", [&](int layer, const WeightSource& weights) {
      if (world_.is_root()) combiner.add_block(layer, policy_->adapter, weights, placement_.compute);
    });
  }
  return world_.phase("save",
                      [&] { return world_.is_root() ? combiner.finish(policy_->adapter) : AdapterSpec(); });
}

void ShardedModel::unload() {
  world_.phase("unload", [&] { synchronize(placement_.compute.device); });
  world_.lockstep("unload", [&] {
    reference_.reset();
    policy_.reset();
    window_.reset();
    base_.reset();
    shard_group_.reset();
    everyone_.reset();
    release_freed_memory(placement_.compute.device);
    gpu_watchdog_.reset();
  });
}

}  // namespace peftrun
