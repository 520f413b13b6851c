#pragma once

#include <cstdint>
#include <limits>

namespace peftrun {

// The settings that trade memory for speed, with `auto` resolved. None changes the result.
struct MemoryPlan {
  bool recompute = true;
  bool offload_weights = false;
  bool offload_inputs = false;    // The block inputs that recomputation starts from.
  bool keeps_weights = false;     // Dequantized, whole on each rank, for the policy's layers but its experts.
  bool keeps_block = false;       // Or those of one block, while a sweep's trials go through it.
  bool keeps_base = false;        // Gathered, on each rank, while the model answers.
  int64_t expert_units = 0;       // For each block's routed experts; with 0 they are in the block's own.
  int64_t sampled_sequences = 1;  // The most answers that a rank samples at once.
  int64_t micro_batch_tokens = 0;
  int64_t micro_batches_per_training_pass = 1;
  int64_t micro_batches_per_eval_pass = 1;
  // Set where a run has more steps than the planner looked at: a larger step then takes more passes, not more
  // memory.
  int64_t tokens_per_training_pass = std::numeric_limits<int64_t>::max();
  // For `generate`: what each rank may spend on its caches and on keeping the gathered base.
  int64_t spare_bytes = 0;
};

}  // namespace peftrun
