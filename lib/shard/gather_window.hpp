#pragma once

#include <array>
#include <deque>
#include <functional>
#include <vector>

#include "ops/weight_source.hpp"
#include "shard/sharded_base.hpp"

namespace peftrun {

class Lease;

// Two persistent buffers through which the units pass whole: one is in use while the next is gathered into
// the other. Units of experts have two more, so that their block stays leased meanwhile. All ranks of the
// group must follow the same route.
class GatherWindow final : private WeightSource {
 public:
  // The base and the group must outlive it. `on_acquire` is called as the compute moves on to each unit.
  GatherWindow(const ShardedBase& base, Collectives& group, const Compute& compute,
               std::function<void()> on_acquire = {});

  // Empty for a block that is one unit.
  const std::vector<ExpertUnit>& expert_units(int layer) const { return base_.expert_units_.at(layer); }

  // Adds to the units that will be acquired, in order. Fixing the order ahead is what allows the prefetch.
  void plan(const std::vector<int>& route);

  // Waits for the gather of this unit, the next on the route, and starts that of the one after.
  Lease acquire(int unit);

  // Leases each unit of each block by itself, in order.
  using BlockVisit = std::function<void(int layer, const WeightSource& weights)>;
  void visit_blocks(const BlockVisit& visit);

  // While on, each unit is gathered once, into a buffer of its own; turning it off frees those. All ranks of
  // the group must do the same, between routes.
  void keep_units(bool keeps);
  bool gathers_each_pass() const { return !in_place_ && kept_.empty(); }
  int64_t whole_bytes() const { return base_.whole_bytes(); }

  // Base bytes received from other ranks so far.
  int64_t gathered_bytes() const { return gathered_bytes_; }

 private:
  friend class Lease;
  static constexpr int kNone = -1;

  struct Buffer {
    Tensor bytes;
    int unit = kNone;
    Pending arrival;
  };
  struct DoubleBuffer {
    std::array<Buffer, 2> buffers;
    const Buffer* last_used = nullptr;
    std::deque<int> route;
    int leased_unit = kNone;
    Tensor leased_bytes;
  };

  PackedWeight weight(const std::string& name) const override;
  bool holds(const std::string& name) const override;
  DoubleBuffer& pair_for(int unit) { return pairs_[unit >= base_.first_expert_unit_ ? 1 : 0]; }
  // The buffer that holds or is receiving the unit; starts the gather if there is none.
  Buffer& fetch(int unit);

  const ShardedBase& base_;
  Collectives& group_;
  std::function<void()> on_acquire_;
  bool in_place_;  // The shard is the whole unit, and on the device: there is nothing to gather.
  std::array<DoubleBuffer, 2> pairs_;  // The second is for units of experts.
  std::vector<Buffer> kept_;           // By unit, or empty.
  int64_t gathered_bytes_ = 0;
};

// The right to read one gathered unit. There is one at a time, and one more for a unit of experts. Ending it
// communicates nothing.
class Lease {
 public:
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease() { window_.pair_for(unit_).leased_unit = GatherWindow::kNone; }

  // The source outlives the lease, and serves this unit again under a later one.
  const WeightSource& weights() const { return window_; }

 private:
  friend class GatherWindow;
  Lease(GatherWindow& window, int unit) : window_(window), unit_(unit) {}

  GatherWindow& window_;
  int unit_;
};

}  // namespace peftrun
