#pragma once

#include "train/job_shape.hpp"
#include "train/machine.hpp"

namespace peftrun {

// The bytes that the ops hold while they compute. An op that saves or allocates otherwise changes these
// counts, and `scripts/benchmark memory` compares the result with real runs.
struct TokenCosts {
  // For each token of a sweep:
  double hidden = 0;  // Its hidden state, which is also a block's input.
  double graphs = 0;  // What all blocks save for the way back.
  // For each target of a sweep, at the head:
  double trained_target = 0;
  double scored_target = 0;

  // For each token of the micro-batch that is computing:
  double graph = 0;     // What the largest block saves.
  double backward = 0;  // The gradients in flight, beyond that.
  double forward = 0;   // A block's peak when it saves nothing.
  double logits = 0;    // For each of its targets.

  // Whatever the number of tokens:
  double block_scratch = 0;  // Dequantized weights, and tiles of attention scores.
  double head_scratch = 0;
  double attach_scratch = 0;

  static TokenCosts of(const JobShape& job, const Config& config, const Machine& machine);
};

}  // namespace peftrun
