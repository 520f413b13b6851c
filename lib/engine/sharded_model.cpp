#include "engine/sharded_model.hpp"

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
  shared_ = std::make_shared<Shared>();
  Shared& shared = *shared_;
  world_.lockstep("load", [&] {
    const double timeout = placement_.timeout_seconds;
    shared.gpu_watchdog = watch_gpu(world_, compute.device, timeout);
    shared.everyone = connect_group(world_, Group::of_all(world_), compute.device, timeout);
    const bool is_everyone = std::ssize(placement_.shard_group.ranks) == world_.size();
    shared.shard_group = is_everyone ? shared.everyone
                                     : connect_group(world_, placement_.shard_group, compute.device, timeout);
    release_freed_memory(compute.device);  // The tokenizer's, above all.
    const auto load_base = [&](const ModelUnits& units, const Storage& storage, const char* whose) {
      const Stopwatch stopwatch;
      ShardedBase base =
          ShardedBase::load(SplitUnits::of(units, placement_.memory.expert_units), storage, compute,
                            placement_.memory.offload_weights, *shared.shard_group, world_);
      release_freed_memory(compute.device);
      log::info("loaded {}{:.1f}M parameters as {} in {}; each rank keeps {}{}", whose,
                static_cast<double>(units.parameters()) / 1e6, format_bytes(base.whole_bytes()),
                format_duration(stopwatch.seconds()), format_bytes(base.shard_bytes()),
                placement_.memory.offload_weights ? " in host memory" : "");
      return base;
    };
    if (placement_.memory.expert_units > 0)
      log::info("each block's experts are gathered apart from it, in up to {} part{}",
                placement_.memory.expert_units, placement_.memory.expert_units == 1 ? "" : "s");
    shared.base = load_base(setup_.units, setup_.storage, "");
    if (setup_.teacher && !setup_.teacher->shares_base)
      shared.teacher_base = load_base(setup_.teacher->units, setup_.teacher->storage, "the teacher's ");
    const auto mark = [&shared] {
      if (shared.gpu_watchdog) shared.gpu_watchdog->mark();
    };
    shared.window.emplace(*shared.base, *shared.shard_group, compute, mark);
    if (shared.teacher_base)
      shared.teacher_window.emplace(*shared.teacher_base, *shared.shard_group, compute, mark);
    shared.dense_weights.emplace(/*lasts=*/placement_.memory.keeps_weights);
  });
  if (setup_.teacher) attach_teacher(*setup_.teacher);
}

void ShardedModel::attach_teacher(const TeacherSetup& setup) {
  const Compute& compute = placement_.compute;
  const Teacher& teacher = shared_->teacher.emplace(
      Teacher{world_.phase("attach",
                           [&] {
                             return std::make_unique<PeftModel>(setup.adapter, setup.frozen, setup.units.spec,
                                                                /*seed=*/0,
                                                                /*parts=*/1, compute);
                           }),
              setup.units, setup.shares_base ? nullptr : &*shared_->teacher_window});
  if (setup.shares_base) log::info("the teacher runs on the student's base, with no second copy of it");
  if (!teacher.model->adapter.needs_base()) return;
  for_each_block("attach", setup.shares_base ? *shared_->window : *teacher.window,
                 [&](int layer, const WeightSource& weights) {
                   teacher.model->adapter.measure_base(layer, weights, compute);
                 });
  release_freed_memory(compute.device);
}

int64_t ShardedModel::gathered_bytes() const {
  return shared_->window->gathered_bytes() +
         (shared_->teacher_window ? shared_->teacher_window->gathered_bytes() : 0);
}

void ShardedModel::for_each_block(const char* phase, GatherWindow& window, const BlockVisit& visit) {
  world_.lockstep(phase, [&] { window.visit_blocks(visit); });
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
  if (placement_.memory.keeps_weights || placement_.memory.keeps_block)
    for_each_block("attach", [&](int layer, const WeightSource& weights) {
      policy_->decoder.keep_weights(layer, weights, *shared_->dense_weights);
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
    shared_->dense_weights->clear();
    const std::unique_ptr<GpuWatchdog> watchdog =
        shared_.use_count() == 1 ? std::move(shared_->gpu_watchdog) : nullptr;
    shared_.reset();
    release_freed_memory(placement_.compute.device);
  });
}

}  // namespace peftrun
