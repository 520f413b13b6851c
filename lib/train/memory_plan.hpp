#pragma once

#include <limits>

#include "config/config.hpp"

namespace peftrun {

// The settings that trade memory for speed, with `auto` resolved. None changes the result.
struct MemoryPlan {
  bool recompute = true;
  bool offload_weights = false;
  bool offload_inputs = false;  // The block inputs that recomputation starts from.
  int64_t micro_batch_tokens = 0;
  int64_t micro_batches_per_training_sweep = 1;
  int64_t micro_batches_per_scoring_sweep = 1;
  // Set where a run has more steps than the planner looked at: a larger step then takes more sweeps, not more
  // memory.
  int64_t tokens_per_training_sweep = std::numeric_limits<int64_t>::max();

  // With no regard to the machine's size, which MemoryChoice has. Throws InputError for settings that exclude
  // each other.
  static MemoryPlan as_configured(const Config& config, bool on_gpu);
};

}  // namespace peftrun
