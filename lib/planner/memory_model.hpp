#pragma once

#include <map>

#include "engine/memory_plan.hpp"
#include "planner/adapter_costs.hpp"
#include "planner/teacher_costs.hpp"
#include "planner/token_costs.hpp"
#include "planner/unit_sizes.hpp"

namespace peftrun {

// Bytes at a rank's peak, on its GPU or for a CPU rank in host memory. They are real numbers, which no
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
  int64_t passes = 0;
  double gathered = 0;  // The base, from other ranks.
  double adapter = 0;   // Gradients and updates, from other ranks.
  double offload = 0;   // Between the host and the GPU, both ways.
};

// What trials of a sweep hold while another one computes.
struct WaitingTrials {
  double adapter = 0;
  double optimizer = 0;
  double in_step = 0;
  double in_evaluation = 0;
  double offloaded = 0;
  double descriptions = 0;  // On the host.

  void add(const WaitingTrials& other, double times = 1);
};

// Bounds a job's memory, and predicts its traffic, under any MemoryPlan. The job must outlive it.
class MemoryModel {
 public:
  MemoryModel(const JobShape& job, const MemorySettings& settings, const Machine& machine);

  const Machine& machine() const { return machine_; }
  Footprint footprint(const MemoryPlan& plan, const WaitingTrials& others = {}) const;
  WaitingTrials waiting(const MemoryPlan& plan) const;
  // If the steps were large enough to fill every pass.
  Footprint footprint_when_full(const MemoryPlan& plan) const;
  // The most that a rank has in a training step.
  int64_t micro_batches(const MemoryPlan& plan) const;
  Traffic traffic(const MemoryPlan& plan) const;
  // The MemoryPlan::tokens_per_training_pass that holds every step to footprint().
  int64_t tokens_per_training_pass(const MemoryPlan& plan) const;

 private:
  // The most that any rank has at any step.
  struct Load {
    BatchSize batch;
    BatchSize pass;
    BatchSize step;
    int64_t batches_per_pass = 0;
    int64_t passes = 0;
  };

  // Training or evaluation.
  struct Phase {
    using Assigned = std::vector<std::vector<BatchSize>>;  // [ranks][micro-batches]

    const Workload& work;
    bool shares_prompts;
    TokenCosts costs;
    mutable std::map<int64_t, std::vector<Assigned>> steps;  // By micro_batch_tokens.
  };

  struct Held {
    double kept = 0;  // Through a pass.
    double working = 0;
    double offloaded = 0;
    double waiting = 0;  // The part of `working` that lasts while other lanes compute.
    // In place of `kept` and `working`, while a teacher runs before the pass.
    double teacher_kept = 0;
    double teacher_working = 0;
  };

  struct Bases {
    UnitSizes own;
    UnitSizes teacher;  // Zeros unless it has weights of its own.
  };

  const Bases& bases(const MemoryPlan& plan) const;
  // This rank's shards of the units on a training pass's route.
  double route(const MemoryPlan& plan) const;
  // Assigns the steps as the engine will.
  Load load(const Phase& phase, int64_t micro_batch_tokens, int64_t batches_per_pass) const;
  Load training_load(const MemoryPlan& plan) const;
  Held training(const MemoryPlan& plan, const Load& load) const;
  Held scoring(const MemoryPlan& plan) const;
  Held generating(const MemoryPlan& plan) const;
  Held sampling(const MemoryPlan& plan) const;
  Held decoding(const MemoryPlan& plan, double sequences, double caches, double prefilled,
                double longest) const;
  double mpi_buffers() const;
  double adapter_bytes() const;
  double optimizer_bytes() const;
  double cpu_runtime(const MemoryPlan& plan) const;
  Footprint sum_up(const MemoryPlan& plan, Held step, const WaitingTrials& others) const;

  const JobShape& job_;
  Machine machine_;
  AdapterCosts adapters_;
  TeacherCosts teacher_;
  Phase training_;
  Phase eval_;
  bool has_reference_;
  bool balances_routers_;
  bool merges_;
  double descriptions_;  // The host's records of the modules, the tokenizer's files and the data.
  Storage storage_;
  mutable std::map<int64_t, Bases> bases_;  // By MemoryPlan::expert_units.
};

// Saturates.
int64_t whole_bytes(double bytes);

}  // namespace peftrun
