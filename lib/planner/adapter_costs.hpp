#pragma once

#include "planner/init_costs.hpp"
#include "planner/job_shape.hpp"
#include "planner/machine.hpp"
#include "planner/memory_settings.hpp"

namespace peftrun {

// The bytes that follow from the adapters and the weights, whatever the data. Each temporary is the largest
// of its phase.
struct AdapterCosts {
  // From attaching to unloading:
  double trained = 0;     // In float32,
  double reference = 0;   // and likewise the reference model's copy.
  int copies = 1;         // How many adapters that makes.
  double dora_rows = 0;   // For one of them: DoRA's norms and scales.
  double frozen = 0;      // model.base_adapters.
  double mask = 0;        // ParameterBlock::frozen.
  double embeddings = 0;  // On the host: their starting values, where they are trained and have new tokens.

  // A whole gradient, in float32:
  double largest_block = 0;
  double vocabulary_block = 0;
  double gradient_buffers = 0;

  // Temporaries:
  double loading = 0;    // A slab that is read and quantized.
  double attaching = 0;  // Dense float32 copies of one weight.
  double combining = 0;  // Likewise, on the first rank, to save a chain of adapters as one.
  double combined = 0;   // On its host: that one's linear layers,
  double writing = 0;    // and embeddings that are made whole, and the check for NaN.
  double merging = 0;    // For each thread.
  InitCosts initializing;

  static AdapterCosts of(const JobShape& job, const MemorySettings& settings, const Machine& machine);
};

}  // namespace peftrun
