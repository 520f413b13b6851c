#pragma once

#include <optional>

#include "config/values/devices.hpp"
#include "engine/memory_plan.hpp"
#include "shard/unit_layout.hpp"

namespace peftrun {

// The settings that a job's memory depends on. An empty optional is `auto`.
struct MemorySettings {
  Quantization quantization{};
  bool double_quant = false;
  std::optional<bool> gradient_checkpointing;
  std::optional<int64_t> micro_batch_tokens;
  Offload offload{};
  std::optional<int64_t> expert_units;
  KernelChoice kernels{};
  bool shards_over_all = true;
  double router_weight = 0;
  bool has_neftune = false;
  bool merges = false;

  Storage storage(at::ScalarType dtype) const { return Storage::from(quantization, double_quant, dtype); }
  // With no regard to the machine's size, which MemoryChoice has.
  MemoryPlan plan(bool on_gpu) const;
};

}  // namespace peftrun
