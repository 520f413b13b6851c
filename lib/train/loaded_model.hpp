#pragma once

#include <memory>
#include <optional>

#include "adapter/adapter.hpp"
#include "comm/liveness/gpu_watchdog.hpp"
#include "train/engine.hpp"
#include "train/job.hpp"

namespace peftrun {

// A job's sharded base with its adapter, and the communicators under them. Each step is a phase: all ranks
// must call them in the order of their declaration.
class LoadedModel {
 public:
  using Connect = std::function<decltype(connect)>;

  // Both must outlive it.
  LoadedModel(const Job& job, World& world) : job_(job), world_(world) {}

  void load(const Connect& connect_group = connect);
  void attach();
  // The adapter, with the frozen ones in it, as it is to be saved. Only the root gets its tensors, which are
  // valid until unload().
  AdapterSpec combined_adapter();
  // Drops the adapter, then frees the window, the shards and the communicators, once every rank is done with
  // them.
  void unload();

  Collectives& everyone() { return *everyone_; }
  const GatherWindow& window() const { return *window_; }
  Adapter& adapter() { return policy_->adapter; }
  // DPO's, or null.
  Adapter* reference() { return reference_ ? &reference_->adapter : nullptr; }
  SweepContext sweep_context() {
    return {job_.model, *policy_, reference_.get(), *window_, job_.compute, job_.memory};
  }
  Engine engine() {
    return {sweep_context(), job_.config.objectives.get<DpoConfig>(), *everyone_, offload_arena_};
  }

 private:
  void for_each_block(const char* phase, const std::function<void(int layer, const WeightSource&)>& visit);

  const Job& job_;
  World& world_;
  std::unique_ptr<GpuWatchdog> gpu_watchdog_;  // Before the rest, since freeing them waits for the GPU.
  std::shared_ptr<Collectives> everyone_;
  std::shared_ptr<Collectives> shard_group_;
  std::optional<ShardedBase> base_;
  std::optional<GatherWindow> window_;
  std::unique_ptr<Network> policy_;
  std::unique_ptr<Network> reference_;
  OffloadArena offload_arena_;
};

}  // namespace peftrun
