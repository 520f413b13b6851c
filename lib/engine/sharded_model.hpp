#pragma once

#include <memory>
#include <optional>

#include "comm/liveness/gpu_watchdog.hpp"
#include "engine/model_setup.hpp"
#include "engine/pass.hpp"

namespace peftrun {

// The sharded base with its adapters, and the communicators under them. Each step is a phase: all ranks
// must call them in the order of their declaration.
class ShardedModel {
 public:
  using Connect = std::function<decltype(connect)>;

  // All three must outlive it.
  ShardedModel(const ModelSetup& setup, const Placement& placement, World& world)
      : setup_(setup), placement_(placement), world_(world) {}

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
  const ModelSpec& spec() const { return setup_.units.spec; }
  const Placement& placement() const { return placement_; }
  PeftModel& policy() { return *policy_; }
  PeftModel* reference() { return reference_.get(); }  // Null unless the setup has one.
  PassContext pass_context() {
    return {setup_.units, *window_, placement_.compute, placement_.memory, offload_arena_};
  }

 private:
  void for_each_block(const char* phase, const std::function<void(int layer, const WeightSource&)>& visit);

  const ModelSetup& setup_;
  const Placement& placement_;
  World& world_;
  std::unique_ptr<GpuWatchdog> gpu_watchdog_;  // Before the rest, since freeing them waits for the GPU.
  std::shared_ptr<Collectives> everyone_;
  std::shared_ptr<Collectives> shard_group_;
  std::optional<ShardedBase> base_;
  std::optional<GatherWindow> window_;
  std::unique_ptr<PeftModel> policy_;
  std::unique_ptr<PeftModel> reference_;
  OffloadArena offload_arena_;
};

}  // namespace peftrun
