#pragma once

#include <span>

#include "data/dataset.hpp"
#include "train/loss_sum.hpp"
#include "train/sweep.hpp"

namespace peftrun {

// The length at which an example's attention takes as many operations as its linear layers, for
// assign_to_ranks().
int64_t attention_span(const ModelSpec& spec);

// Whether a pair's prompt is computed once. `router_weight` is the coefficient of the routers' auxiliary
// loss.
bool can_share_prompts(const ModelSpec& spec, double router_weight);

// Runs a list of examples over all ranks: deals them out, and sweeps as often as the busiest rank needs to.
// Every rank must make the same calls. A loss is a LossSum's; for pairs the context needs a reference, and
// `kept` belongs to the data set.
class Engine {
 public:
  Engine(const SweepContext& context, const DpoConfig& dpo, Collectives& everyone,
         OffloadArena& offload_arena)
      : context_(context), dpo_(dpo), everyone_(everyone), offload_arena_(offload_arena) {}

  // With dropout off.
  Scores evaluate(const Dataset& dataset, ReferenceScores& kept);

  // The policy's log-probability of each pair's two answers: float64 [pairs, 2], on the host of every rank.
  Tensor score_pairs(const Dataset& pairs);

  // Adds the gradient of loss_scale times the loss to `gradients`. `step_key` keys dropout. `router_weight`
  // is the coefficient of the routers' auxiliary loss.
  Scores backpropagate(const Dataset& dataset, std::span<const int64_t> examples, uint64_t step_key,
                       double loss_scale, double router_weight, ReferenceScores& kept,
                       GradientShards& gradients);

 private:
  using Batches = std::vector<PackedBatch>;
  using Visit = std::function<void(const Batches&, int64_t sweep, int64_t sweeps)>;

  void for_each_sweep(const Dataset& dataset, std::span<const int64_t> examples, uint64_t step_key,
                      int64_t batches_per_sweep, int64_t tokens_per_sweep, bool shares_prompts,
                      const Visit& visit);
  // Hands each sweep over the whole data set to `use`, with what its forward pass gave.
  void score_all(const Dataset& dataset, const SweepContext& context,
                 const std::function<void(const Batches&, const Tensors&)>& use);
  SweepContext context_for(const LossSum& loss) const;

  SweepContext context_;
  DpoConfig dpo_;
  Collectives& everyone_;
  OffloadArena& offload_arena_;
};

}  // namespace peftrun
