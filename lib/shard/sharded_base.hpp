#pragma once

#include <vector>

#include "comm/collectives.hpp"
#include "model/weights/expert_units.hpp"
#include "shard/unit_layout.hpp"

namespace peftrun {

// This rank's 1/N of every unit of the frozen base, as immutable bytes. A shard is not a weight: only a
// GatherWindow can reach the bytes, and it hands out whole units.
class ShardedBase {
 public:
  // In rounds: each rank of the group reads and packs a different unit, then each scatters its own. So a rank
  // reads about 1/N of the checkpoint, and holds its shards and one unit. `offload` keeps the shards in host
  // memory. Every rank of the world must call it.
  static ShardedBase load(const SplitUnits& model, const Storage& storage, const Compute& compute,
                          bool offload, Collectives& group, World& world);

  int64_t shard_bytes() const { return shards_.numel(); }
  int64_t whole_bytes() const;

 private:
  friend class GatherWindow;

  ShardedBase() = default;
  Tensor shard(int unit) const { return shards_.slice(0, starts_.at(unit), starts_.at(unit + 1)); }
  int64_t largest_shard(int first_unit, int end_unit) const;
  int units() const { return static_cast<int>(layouts_.size()); }

  int first_expert_unit_ = 0;
  std::vector<std::vector<ExpertUnit>> expert_units_;  // By layer.
  std::vector<UnitLayout> layouts_;
  std::vector<int64_t> starts_{0};  // Of each unit's shard in shards_, and the end.
  Tensor shards_;
  bool offloaded_ = false;
};

}  // namespace peftrun
