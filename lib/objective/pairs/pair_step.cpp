#include "objective/pairs/pair_step.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/log_sigmoid.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <array>

#include "objective/sequence_sums.hpp"
#include "ops/autograd.hpp"

namespace peftrun {
namespace {

// The accuracy is the share of pairs whose chosen side has the strictly higher reward.
constexpr std::array kPairMetrics{"reward_chosen", "reward_rejected", "reward_accuracy", "logp_chosen",
                                  "logp_rejected"};

// [pairs] each: the losses, kPairMetrics, and the objective's own metrics.
Tensors columns_of(const PairTerms& terms) {
  const Tensor rewards = terms.rewards.detach();
  const Tensor log_probs = terms.log_probs.detach();
  Tensors columns{terms.losses.detach(),  chosen_side(rewards),
                  rejected_side(rewards), (chosen_side(rewards) > rejected_side(rewards)).to(at::kDouble),
                  chosen_side(log_probs), rejected_side(log_probs)};
  for (const Tensor& metric : terms.own_metrics) columns.push_back(metric.detach());
  return columns;
}

Tensor weighted_sides(const Tensor& values, const Tensor& weights, const Tensor& counts) {
  return sum_by_sequence(weights.defined() ? values * weights : values, counts).view({-1, 2});
}

double reward_margin(const Scores& scores) { return scores["reward_chosen"] - scores["reward_rejected"]; }

}  // namespace

Tensor logistic_loss(const Tensor& z, double flipped) {
  if (flipped == 0) return -at::log_sigmoid(z);
  return at::log_sigmoid(z) * (flipped - 1) - at::log_sigmoid(-z) * flipped;
}

Tensor sum_by_side(const PackedBatch& batch, const Tensor& values, const Tensor& weights) {
  return weighted_sides(values, weights, upload(batch.label_counts, values.device()));
}

PairStep::PairStep(Engine& engine, const Dataset& pairs, std::span<const int64_t> examples,
                   std::vector<const char*> own_metrics)
    : engine_(&engine), pairs_(static_cast<double>(examples.size())), metrics_(std::move(own_metrics)) {
  for (const int64_t index : examples)
    chosen_labels_ += static_cast<double>(pairs[index].sequences().front().trained_tokens());
  metrics_.insert(metrics_.begin(), kPairMetrics.begin(), kPairMetrics.end());
  sums_ = at::zeros({1 + std::ssize(metrics_)}, at::TensorOptions(engine.device()).dtype(at::kDouble));
}

Tensor PairStep::add(const MicroBatchOutput& output, const Tensor& weights, const Loss& loss) const {
  const Tensor& log_probs = output.log_probs;
  const Tensor counts = upload(output.batch.label_counts, sums_.device());
  const Tensor plain = weighted_sides(log_probs, Tensor(), counts);
  const Tensor weighted = weights.defined() ? weighted_sides(log_probs, weights, counts) : plain;
  Graph graph({weighted, plain}, [&](const Tensors& sides) {
    const PairTerms terms = loss(
        {sides[0], counts.view({-1, 2}).to(at::kDouble), chosen_side(sides[1]) * (-pairs_ / chosen_labels_)});
    sums_.add_(at::stack(columns_of(terms)).sum(1));
    return Tensors{terms.losses};
  });
  const Tensors by_side = std::move(graph).backward(Tensors{plain.new_ones({plain.size(0)})});

  Tensor derivatives;
  for (size_t i = 0; i < by_side.size(); ++i) {
    if (!by_side[i].defined()) continue;
    const Tensor part = spread_to_labels(by_side[i].reshape(-1), counts, log_probs.numel());
    if (i == 0 && weights.defined()) part.mul_(weights);
    derivatives = derivatives.defined() ? derivatives + part : part;
  }
  return derivatives.to(log_probs.scalar_type());
}

Scores PairStep::finish() const {
  engine_->all_reduce(sums_);
  const Tensor means = sums_.cpu() / pairs_;
  const double* mean = means.data_ptr<double>();
  Scores scores{*mean};
  for (const char* name : metrics_) scores.metrics.emplace_back(name, *++mean);
  return scores;
}

std::vector<Figure> pair_figures(const Scores& scores) {
  return {{"reward accuracy", scores["reward_accuracy"], 3},
          {"margin", reward_margin(scores), 3},
          {"chosen reward", scores["reward_chosen"], 4},
          {"rejected reward", scores["reward_rejected"], 4}};
}

Metrics tracked_pair_metrics(const Scores& scores) {
  Metrics tracked{
      {"rewards/chosen", scores["reward_chosen"]},       {"rewards/rejected", scores["reward_rejected"]},
      {"rewards/accuracies", scores["reward_accuracy"]}, {"rewards/margins", reward_margin(scores)},
      {"logps/chosen", scores["logp_chosen"]},           {"logps/rejected", scores["logp_rejected"]}};
  for (const auto& [name, value] : scores.metrics) {
    if (std::ranges::count(kPairMetrics, name) == 0) tracked.emplace_back(name, value);
  }
  return tracked;
}

}  // namespace peftrun
