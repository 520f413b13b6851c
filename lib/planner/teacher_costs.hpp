#pragma once

#include "planner/adapter_costs.hpp"
#include "planner/token_costs.hpp"

namespace peftrun {

// The bytes that a teacher adds to a job. All are zero without one.
struct TeacherCosts {
  Storage storage;      // Of its weights, where it has its own.
  double adapters = 0;  // Lasting.
  double loading = 0;   // These two are as in AdapterCosts.
  double attaching = 0;
  int64_t modules = 0;
  int64_t tokenizer_bytes = 0;
  int head_visits = 1;  // To both lm_heads, on the way forward.
  AttentionShape widest_attention;

  // For each micro-batch of a pass:
  Cost kept;          // Its hidden states and context,
  Cost head_input;    // and what is left of them for its lm_head. The first includes this.
  Cost running_sums;  // What a SlicedDivergence with a gradient holds beyond a SlicedHead.
  Cost at_experts;    // As SplitCosts::forward.

  // For the micro-batch that is computing:
  Peak forward;  // Its embedding, or a block.
  Peak head;     // Beside the student's slice and logits.

  static TeacherCosts of(const JobShape& student, MemorySettings settings, const Machine& machine);
};

}  // namespace peftrun
