#pragma once

#include "shard/unit_layout.hpp"

namespace peftrun {

// The bytes of a sharded base, as ShardedBase and GatherWindow lay them out.
struct UnitSizes {
  double gather_buffers = 0;
  double largest_unit = 0;
  // This rank's shards of:
  double shards = 0;  // All units.
  double blocks = 0;
  double rerun_experts = 0;  // The experts that a recomputed way back gathers twice.
  double embeddings = 0;
  double head = 0;

  static UnitSizes of(const ModelUnits& model, int64_t expert_units, const Storage& storage, int ranks);
};

}  // namespace peftrun
