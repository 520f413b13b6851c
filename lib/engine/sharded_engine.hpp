#pragma once

#include <optional>

#include "engine/engine.hpp"
#include "engine/sharded_model.hpp"

namespace peftrun {

// The length at which an example's attention takes as many operations as its linear layers, for
// assign_to_ranks().
int64_t attention_span(const ModelSpec& spec);

// Whether a pair's or a group's prompt is computed once. `router_weight` is the coefficient of the routers'
// auxiliary loss.
bool can_share_prompts(const ModelSpec& spec, double router_weight);

struct TrainingStep {
  GradientShards& gradients;  // They get the gradient of loss_scale times the loss.
  uint64_t dropout_key = 0;
  double loss_scale = 1;
  double router_weight = 0;
  double neftune_alpha = 0;
  int64_t number = 0;  // From 0.
};

// Assigns examples to the ranks, packs them into micro-batches, and runs as many passes as the busiest rank
// needs.
class ShardedEngine final : public Engine {
 public:
  // Without a step it evaluates: forward only, and with dropout off. The model must outlive it.
  explicit ShardedEngine(ShardedModel& model, std::optional<TrainingStep> step = std::nullopt);

  // As each engine's run() of its work, but as lanes of the same passes. Their models share one base.
  static void run_together(std::span<const std::pair<ShardedEngine*, Work>> all);

  void run(const Request& request, const LossFunction& loss) override;
  void run_forward(const Request& request, const LossFunction& read) override;
  std::vector<SampledAnswer> sample(const SampleRequest& request) override;
  void all_reduce(const Tensor& values) override { model_.everyone().all_reduce(values).wait(); }
  at::Device device() const override { return context_.compute.device; }
  bool has_reference() const override { return model_.reference() != nullptr; }
  std::optional<int64_t> step() const override { return step_ ? std::optional(step_->number) : std::nullopt; }
  bool adds_own_loss() const override { return router_weight() > 0; }

  // As for sample_answers().
  void call_while_sampling(std::function<void()> between_passes) {
    between_passes_ = std::move(between_passes);
  }

  // Of the last run, before its coefficient. Unset where that is 0.
  std::optional<double> router_aux_loss() const { return router_aux_loss_; }

 private:
  class Lanes;

  double router_weight() const { return step_ ? step_->router_weight : 0; }
  // This rank's micro-batches, by pass.
  std::vector<MicroBatches> plan_passes(const Request& request) const;

  ShardedModel& model_;
  PassContext context_;
  std::optional<TrainingStep> step_;
  bool is_within_step_ = step_.has_value();  // If so, its passes are the size of training's.
  std::function<void()> between_passes_ = [] {};
  Tensor router_sum_;  // The routers' loss, summed over
  double tokens_ = 0;  // so many tokens of the whole request.
  std::optional<double> router_aux_loss_;
};

}  // namespace peftrun
