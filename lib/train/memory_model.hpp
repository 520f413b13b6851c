#pragma once

#include <map>

#include "train/memory_plan.hpp"
#include "train/token_costs.hpp"

namespace peftrun {

// Bytes at a rank's peak, on its card or for a CPU rank in host memory. They are real numbers, which no
// config can overflow.
struct Footprint {
  double base = 0;
  double gather_buffers = 0;
  double adapter = 0;
  double optimizer = 0;
  double activations = 0;
  double working = 0;
  double runtime = 0;

  double host = 0;  // Of all the ranks on the first host together; not a part.

  double total() const {
    return base + gather_buffers + adapter + optimizer + activations + working + runtime;
  }
};

// Bytes that a rank receives in the largest step.
struct Traffic {
  int64_t sweeps = 0;
  double gathered = 0;  // The base, from other ranks.
  double adapter = 0;   // Gradients and updates, from other ranks.
  double offload = 0;   // Between the host and the card, both ways.
};

// Predicts a job's memory and traffic under any MemoryPlan.
class MemoryModel {
 public:
  // The busiest rank's part of a step.
  struct Load {
    int64_t micro_batches = 0;
    int64_t tokens = 0;
    int64_t fullest = 0;  // The tokens of the largest micro-batch.
  };

  MemoryModel(const JobShape& job, const Config& config, const Machine& machine);

  const Machine& machine() const { return machine_; }
  Load load(int64_t micro_batch_tokens) const;
  Footprint footprint(const MemoryPlan& plan) const;
  // If the steps were large enough to fill every sweep.
  Footprint footprint_when_full(const MemoryPlan& plan) const;
  Traffic traffic(const MemoryPlan& plan) const;

 private:
  struct Held {
    double kept = 0;  // Through a sweep.
    double working = 0;
    double offloaded = 0;
  };

  Held training(const MemoryPlan& plan, int64_t most_tokens) const;
  Held scoring(const MemoryPlan& plan, int64_t most_tokens) const;
  Footprint sum_up(const MemoryPlan& plan, const Held& step, const Held& evaluation) const;

  Machine machine_;
  DataShape data_;
  TokenCosts costs_;
  bool trains_;
  double networks_;  // Two under DPO.
  double layers_;
  double trained_parameters_;
  double frozen_parameters_;
  double gradient_buffers_ = 0;  // These two are in parameters.
  double largest_module_ = 0;
  double shards_ = 0;
  double largest_unit_ = 0;
  double route_ = 0;  // This rank's shards of the units on a training sweep's route.
  mutable std::map<int64_t, Load> loads_;
};

// Saturates.
int64_t whole_bytes(double bytes);

}  // namespace peftrun
