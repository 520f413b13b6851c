#pragma once

#include <map>

#include "train/adapter_costs.hpp"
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

// Bounds a job's memory, and predicts its traffic, under any MemoryPlan. The job must outlive it.
class MemoryModel {
 public:
  MemoryModel(const JobShape& job, const Config& config, const Machine& machine);

  const Machine& machine() const { return machine_; }
  Footprint footprint(const MemoryPlan& plan) const;
  // If the steps were large enough to fill every sweep.
  Footprint footprint_when_full(const MemoryPlan& plan) const;
  Traffic traffic(const MemoryPlan& plan) const;
  // The MemoryPlan::tokens_per_training_sweep that holds every step to footprint().
  int64_t tokens_per_training_sweep(const MemoryPlan& plan) const;

 private:
  // The most that any rank has at any step.
  struct Load {
    BatchSize batch;
    BatchSize sweep;
    BatchSize step;
    int64_t batches_a_sweep = 0;
    int64_t sweeps = 0;
  };

  // Training or evaluation.
  struct Pass {
    using Dealt = std::vector<std::vector<BatchSize>>;  // [ranks][micro-batches]

    const Workload& work;
    bool shares_prompts;
    TokenCosts costs;
    mutable std::map<int64_t, std::vector<Dealt>> steps;  // By micro_batch_tokens.
  };

  struct Held {
    double kept = 0;  // Through a sweep.
    double working = 0;
    double offloaded = 0;
  };

  // Deals the steps as the engine will.
  Load load(const Pass& pass, int64_t micro_batch_tokens, int64_t batches_a_sweep) const;
  Load training_load(const MemoryPlan& plan) const;
  Held training(const MemoryPlan& plan, const Load& load) const;
  Held scoring(const MemoryPlan& plan) const;
  double cpu_runtime(const MemoryPlan& plan) const;
  Footprint sum_up(const MemoryPlan& plan, const Held& step, const Held& evaluation) const;

  const JobShape& job_;
  Machine machine_;
  AdapterCosts adapters_;
  Pass training_;
  Pass scoring_;
  bool has_reference_;
  bool balances_routers_;
  bool merges_;
  double descriptions_;  // The host's records of the modules, the tokenizer's files and the data.
  double shards_ = 0;
  double largest_unit_ = 0;
  double route_ = 0;  // This rank's shards of the units on a training sweep's route.
};

// Saturates.
int64_t whole_bytes(double bytes);

}  // namespace peftrun
