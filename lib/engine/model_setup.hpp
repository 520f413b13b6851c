#pragma once

#include <optional>

#include "adapter/adapter_spec.hpp"
#include "adapter/frozen_model.hpp"
#include "comm/collectives.hpp"
#include "engine/memory_plan.hpp"
#include "shard/unit_layout.hpp"

namespace peftrun {

// What to load.
struct ModelSetup {
  FrozenModel frozen;  // The base, with model.base_adapters on it.
  ModelUnits units;    // Its weights, as they are sharded.
  Storage storage;
  AdapterSpec adapter;  // The one that is trained or evaluated; it may be empty.
  // For an objective that needs a reference model: with this adapter, `frozen` is the model at the run's
  // start.
  std::optional<AdapterSpec> reference;
  uint64_t seed = 0;
};

// Where and how it runs.
struct Placement {
  Compute compute;
  Group shard_group;
  MemoryPlan memory;
  double timeout_seconds = 0;
};

}  // namespace peftrun
