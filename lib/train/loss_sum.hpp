#pragma once

#include <span>

#include "comm/collectives.hpp"
#include "config/objectives/dpo.hpp"
#include "data/batching/packing.hpp"
#include "ops/autograd.hpp"
#include "train/reference_scores.hpp"
#include "train/scores.hpp"

namespace peftrun {

// The loss of a list of examples, added up from their micro-batches on all ranks: the mean over the targets,
// or for pairs DPO's mean over those. Every rank must make one and finish it.
class LossSum {
 public:
  // Only pairs use `dpo` and `kept`. The arguments must outlive it.
  LossSum(const Dataset& dataset, std::span<const int64_t> examples, const DpoConfig& dpo,
          ReferenceScores& kept, at::Device device);

  // What the summed loss is divided by.
  int64_t count() const { return count_; }
  // If so, add() wants the reference's log-probabilities too.
  bool needs_reference() const { return needs_reference_; }

  // Takes what Sweep::forward() gave. Returns the derivative of the summed loss by each of the policy's.
  Tensors add(const std::vector<PackedBatch>& batches, const Tensors& log_probabilities);

  // Also keeps the reference's scores.
  Scores finish(Collectives& everyone);

 private:
  std::span<const int64_t> examples_;
  const DpoConfig& dpo_;
  ReferenceScores& kept_;
  int64_t count_;
  bool needs_reference_ = false;
  Tensor sums_;
  Tensor reference_;  // Float64 [examples, 2]; undefined without pairs.
};

// Sums the targets' log-probabilities for each side of each pair, into the pairs' rows of `table`, float64
// [examples, 2].
void store_pair_scores(const PackedBatch& batch, const Tensor& log_probabilities, const Tensor& table);

}  // namespace peftrun
