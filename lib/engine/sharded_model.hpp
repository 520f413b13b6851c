#pragma once

#include <memory>
#include <optional>

#include "comm/liveness/gpu_watchdog.hpp"
#include "engine/model_setup.hpp"
#include "engine/pass.hpp"

namespace peftrun {

// The sharded base with its adapters, any teacher, and the communicators under them. Each step is a phase:
// all ranks must call them in the order of their declaration.
class ShardedModel {
 public:
  using Connect = std::function<decltype(connect)>;

  // All three must outlive it.
  ShardedModel(const ModelSetup& setup, const Placement& placement, World& world)
      : setup_(setup), placement_(placement), world_(world) {}

  void load(const Connect& connect_group = connect);
  // In place of load(), for a setup with the same units and placement. `loaded` must be unloaded last.
  void share_base(const ShardedModel& loaded) { shared_ = loaded.shared_; }
  void attach();
  // The adapter, with the frozen ones in it, as it is to be saved. Only the root gets its tensors, which are
  // valid until unload().
  AdapterSpec combined_adapter();
  // Drops the adapter once every rank is done with it, and then the window, the shards and the communicators
  // unless another model shares them. All models that are attached to one base must be unloaded together.
  void unload();

  Collectives& everyone() { return *shared_->everyone; }
  const GatherWindow& window() const { return *shared_->window; }
  // Of the base and the teacher, from other ranks so far.
  int64_t gathered_bytes() const;
  const ModelSpec& spec() const { return setup_.units.spec; }
  const Placement& placement() const { return placement_; }
  PeftModel& policy() { return *policy_; }
  PeftModel* reference() { return reference_.get(); }  // Null unless the setup has one.
  PassContext pass_context() {
    return {setup_.units,
            *shared_->window,
            placement_.compute,
            placement_.memory,
            shared_->offload_arena,
            *shared_->dense_weights,
            shared_->teacher ? &*shared_->teacher : nullptr};
  }

 private:
  struct Shared {
    std::unique_ptr<GpuWatchdog> gpu_watchdog;  // Before the rest, since freeing them waits for the GPU.
    std::shared_ptr<Collectives> everyone;
    std::shared_ptr<Collectives> shard_group;
    std::optional<ShardedBase> base;
    std::optional<ShardedBase> teacher_base;
    std::optional<GatherWindow> window;
    std::optional<GatherWindow> teacher_window;
    std::optional<Teacher> teacher;
    std::optional<DenseWeights> dense_weights;
    OffloadArena offload_arena;
  };

  using BlockVisit = GatherWindow::BlockVisit;

  void attach_teacher(const TeacherSetup& setup);
  void for_each_block(const char* phase, GatherWindow& window, const BlockVisit& visit);
  void for_each_block(const char* phase, const BlockVisit& visit) {
    for_each_block(phase, *shared_->window, visit);
  }

  const ModelSetup& setup_;
  const Placement& placement_;
  World& world_;
  std::shared_ptr<Shared> shared_;
  std::unique_ptr<PeftModel> policy_;
  std::unique_ptr<PeftModel> reference_;
};

}  // namespace peftrun
