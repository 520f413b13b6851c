#pragma once

#include <cstdint>
#include <vector>

#include "config/fwd.hpp"
#include "data/dataset.hpp"

namespace peftrun {

// Which examples each optimizer step takes, over all ranks together. It follows from the data and the config
// alone, so every rank and every restart derives the same plan. The data set must outlive the plan.
class BatchPlan {
 public:
  // So many steps in a row take the same examples.
  BatchPlan(const Dataset& dataset, const TrainConfig& config, bool shuffle, int64_t steps_per_batch = 1);

  int64_t steps() const { return steps_; }

  // Of the first epoch. Under batch_tokens a later epoch, with its new order, can take slightly more or
  // fewer.
  int64_t steps_per_epoch() const { return steps_per_epoch_ * steps_per_batch_; }

  // Indices into the data set, for a step from 0. Cheapest when the steps are asked for in order. It keeps
  // the current epoch's order, so one thread at a time may call it.
  std::vector<int64_t> examples(int64_t step) const;

 private:
  struct Epoch {
    int64_t first_step = 0;
    std::vector<int64_t> order;
    std::vector<int64_t> starts;  // The epoch's step k takes order[starts[k], starts[k + 1]).

    int64_t steps() const { return std::ssize(starts) - 1; }
  };

  Epoch make_epoch(int64_t index, int64_t first_step) const;
  Epoch epoch_at(int64_t step) const;
  bool epochs_are_alike() const;
  int64_t distinct_orders() const;
  int64_t first_step_of(int64_t index) const;
  int64_t steps_in(double epochs) const;

  const Dataset* dataset_;
  bool counts_tokens_;
  int64_t batch_limit_;  // In tokens or in examples.
  uint64_t seed_;
  bool shuffle_;
  mutable Epoch current_;
  mutable std::vector<int64_t> first_steps_{0};  // By epoch, as far as they were needed.
  int64_t steps_per_batch_;
  int64_t steps_per_epoch_;  // Here and in Epoch, a batch counts as one step.
  int64_t steps_;
};

}  // namespace peftrun
