#pragma once

#include "train/cost.hpp"
#include "train/job_shape.hpp"
#include "train/machine.hpp"

namespace peftrun {

// The bytes that the ops hold while they compute, found by following their allocations in order. An op that
// saves or allocates otherwise changes these counts, and `scripts/benchmark memory` compares the result with
// real runs.
struct TokenCosts {
  // For each micro-batch of a sweep:
  Cost hidden;        // Its hidden states, which are also a block's input.
  Cost context;       // Its ids, positions and rotary tables.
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

  // `shares_prompts` is whether attention's rows are copies of the others'.
  static TokenCosts of(const JobShape& job, const Config& config, const Machine& machine,
                       bool shares_prompts);
};

}  // namespace peftrun
