#pragma once

#include "model/cost/cost.hpp"
#include "ops/attention/attention.hpp"
#include "planner/job_shape.hpp"
#include "planner/machine.hpp"
#include "planner/memory_settings.hpp"

namespace peftrun {

// What a SplitBlock holds for each micro-batch of a pass while it waits for the experts.
struct SplitCosts {
  Cost forward;
  Cost backward;
  Peak beside;  // For the micro-batch that is recomputed, beyond that.
};

// The bytes that the ops hold while they compute, found by following their allocations in order. An op that
// saves or allocates otherwise changes these counts, and `scripts/benchmark memory` compares the result with
// real runs.
struct TokenCosts {
  // For each micro-batch of a pass:
  Cost hidden;        // Its hidden states, which are also a block's input.
  Cost context;       // Its ids, positions and rotary tables, and what its blocks share.
  Cost embedding;     // What a trained embedding saves for the way back,
  Cost graphs;        // and what all blocks do, beyond their inputs.
  Cost trained_head;  // The head's running sums, with the gradient's or without.
  Cost scored_head;

  // For the micro-batch that is computing:
  Peak forward;       // A block that saves nothing.
  Peak recomputed;    // A block forward and back, with what it saves,
  Peak beyond_graph;  // and without.
  Peak training_head;
  Peak scoring_head;

  SplitCosts split;

  double kept_weights = 0;  // Under MemoryPlan::keeps_weights,
  double kept_block = 0;    // and keeps_block.
  double narrowed = 0;      // An adapter's lasting copies of A and B in a 16-bit type, where it is not fused.
  AttentionShape widest_attention;  // The most heads, and the largest, of any block.

  // `shares_prompts` is whether attention's rows are copies of the others'.
  static TokenCosts of(const JobShape& job, const MemorySettings& settings, const Machine& machine,
                       bool shares_prompts);
};

}  // namespace peftrun
