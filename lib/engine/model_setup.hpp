#pragma once

#include <optional>

#include "adapter/adapter_spec.hpp"
#include "adapter/frozen_model.hpp"
#include "comm/collectives.hpp"
#include "engine/memory_plan.hpp"
#include "shard/unit_layout.hpp"

namespace peftrun {

// A frozen model that the policy is compared with, token by token.
struct TeacherSetup {
  FrozenModel frozen;
  AdapterSpec adapter;  // The newest one on it; it may be empty.
  ModelUnits units;     // Its lm_head is cut at the same tokens as the student's.
  Storage storage;
  bool shares_base = false;  // Its units hold the same bytes as the student's, and so are not loaded.
};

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
  std::optional<TeacherSetup> teacher;
};

// Where and how it runs.
struct Placement {
  Compute compute;
  Group shard_group;
  MemoryPlan memory;
  double timeout_seconds = 0;
};

}  // namespace peftrun
