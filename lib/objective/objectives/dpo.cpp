#include <ATen/TensorOperators.h>
#include <ATen/ops/full.h>
#include <ATen/ops/log_sigmoid.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

#include <array>

#include "config/objectives/dpo.hpp"
#include "objective/objective.hpp"
#include "objective/sequence_sums.hpp"

namespace peftrun::objectives {
namespace {

// Each is a mean over the pairs. A reward is beta times the log-ratio of the policy to the reference model,
// and the accuracy is the share of pairs whose chosen side has the strictly higher one.
constexpr std::array kDpoMetrics{"reward_chosen", "reward_rejected", "reward_accuracy", "logp_chosen",
                                 "logp_rejected"};

Tensor chosen(const Tensor& pairs) { return pairs.select(1, 0); }
Tensor rejected(const Tensor& pairs) { return pairs.select(1, 1); }

// Float64 [pairs, 2].
Tensor sum_by_side(const Tensor& values, const Tensor& counts) {
  return sum_by_sequence(values, counts).view({-1, 2});
}

// Writes the micro-batch's pairs into their rows of `scores`, float64 [examples, 2].
void store_by_side(const PackedBatch& batch, const Tensor& log_probs, const Tensor& scores) {
  scores.index_copy_(0, upload(batch.slots, scores.device()),
                     sum_by_side(log_probs, upload(batch.label_counts, scores.device())));
}

struct DpoTerms {
  Tensor sums;         // Over the pairs: the loss, and then each of kDpoMetrics.
  Tensor derivatives;  // [pairs, 2]: of a pair's loss, by each side's log-probability.
};

// All are float64 [pairs, 2], the chosen side first: the answers' log-probabilities under the policy and
// under the reference model, and their numbers of labels.
DpoTerms dpo_terms(const DpoConfig& config, const Tensor& policy, const Tensor& reference,
                   const Tensor& lengths) {
  const Tensor log_ratios = policy - reference;
  const Tensor rewards = log_ratios * config.beta;
  Tensor losses;
  Tensor derivatives;
  if (config.has(DpoLoss::kIpo)) {
    // (m - 1 / (2 beta))², where m is the margin between the log-ratios per token.
    const Tensor per_token = log_ratios / lengths;
    const Tensor miss = chosen(per_token) - rejected(per_token) - 1 / (2 * config.beta);
    losses = miss.square();
    derivatives = at::stack({miss, -miss}, 1) * 2 / lengths;
  } else {
    // -(1 - e) log s(z) - e log s(-z), whose derivative by z is e - s(-z).
    const double flipped = config.label_smoothing;
    const Tensor z = chosen(rewards) - rejected(rewards);
    losses = at::log_sigmoid(z) * (flipped - 1) - at::log_sigmoid(-z) * flipped;
    const Tensor derivative = (flipped - (-z).sigmoid()) * config.beta;
    derivatives = at::stack({derivative, -derivative}, 1);
  }
  const Tensor is_right = (chosen(rewards) > rejected(rewards)).to(at::kDouble);
  return {at::stack({losses, chosen(rewards), rejected(rewards), is_right, chosen(policy), rejected(policy)})
              .sum(1),
          derivatives};
}

// The reference model never changes, so it scores a pair only once.
class Dpo final : public Objective {
 public:
  Dpo(const DpoConfig& config, const Dataset& pairs)
      : config_(config),
        pairs_(pairs),
        cached_(at::full({pairs.size(), 2}, std::numeric_limits<double>::quiet_NaN(), at::kDouble)) {}

  Task prepare(Engine& engine, std::span<const int64_t> examples) override {
    const Tensor sums =
        at::zeros({1 + std::ssize(kDpoMetrics)}, at::TensorOptions(engine.device()).dtype(at::kDouble));
    const Tensor known = cached_.index_select(0, upload(examples, at::kCPU));
    const bool with_reference = engine.has_reference() && !known.isfinite().all().item<bool>();
    const Tensor reference = with_reference ? sums.new_zeros(known.sizes()) : known.to(engine.device());
    const auto loss = [this, with_reference, reference, sums](const MicroBatchOutput& output) {
      const auto& [batch, log_probs, reference_log_probs] = output;
      if (with_reference) store_by_side(batch, reference_log_probs, reference);
      const Tensor counts = upload(batch.label_counts, sums.device());
      const DpoTerms terms = dpo_terms(config_, sum_by_side(log_probs, counts),
                                       reference.index_select(0, upload(batch.slots, sums.device())),
                                       counts.view({-1, 2}).to(at::kDouble));
      sums.add_(terms.sums);
      return terms.derivatives.view(-1)
          .to(log_probs.scalar_type())
          .repeat_interleave(counts, 0, log_probs.numel());
    };
    const auto finish = [this, &engine, examples, with_reference, reference, sums] {
      if (with_reference) cache(engine, examples, reference);
      engine.all_reduce(sums);
      const Tensor means = sums.cpu() / std::ssize(examples);
      const double* mean = means.data_ptr<double>();
      Scores scores{*mean};
      for (const char* name : kDpoMetrics) scores.metrics.emplace_back(name, *++mean);
      return scores;
    };
    return {{{pairs_, examples, with_reference, static_cast<double>(examples.size())}, loss}, finish};
  }

  void precompute_reference(Engine& reference, std::span<const int64_t> examples) override {
    const Tensor scores =
        at::zeros({std::ssize(examples), 2}, at::TensorOptions(reference.device()).dtype(at::kDouble));
    reference.run({pairs_, examples}, [&](const MicroBatchOutput& output) {
      store_by_side(output.batch, output.log_probs, scores);
      return Tensor();
    });
    cache(reference, examples, scores);
  }

  // Scored again among other pairs, one might be rounded differently.
  NamedTensors state() const override { return {{"reference_scores", cached_}}; }

 private:
  // Each rank has filled in its own pairs.
  void cache(Engine& engine, std::span<const int64_t> examples, const Tensor& scores) {
    engine.all_reduce(scores);
    cached_.index_copy_(0, upload(examples, at::kCPU), scores.cpu());
  }

  DpoConfig config_;
  const Dataset& pairs_;
  Tensor cached_;  // Float64 [pairs, 2] on the host: the reference model's log-probabilities, or NaN.
};

double margin(const Scores& scores) { return scores["reward_chosen"] - scores["reward_rejected"]; }

std::vector<Figure> dpo_figures(const Scores& scores) {
  return {{"reward accuracy", scores["reward_accuracy"], 3},
          {"margin", margin(scores), 3},
          {"chosen reward", scores["reward_chosen"], 4},
          {"rejected reward", scores["reward_rejected"], 4}};
}

Metrics dpo_tracked(const Scores& scores) {
  return {{"rewards/chosen", scores["reward_chosen"]},       {"rewards/rejected", scores["reward_rejected"]},
          {"rewards/accuracies", scores["reward_accuracy"]}, {"rewards/margins", margin(scores)},
          {"logps/chosen", scores["logp_chosen"]},           {"logps/rejected", scores["logp_rejected"]}};
}

}  // namespace

ObjectiveKind dpo() {
  // DPO sums over an answer's tokens where SFT averages, so its gradients start that much larger.
  return {.initial_loss_scale = 1024,
          .make = [](const ObjectiveInputs& inputs) -> std::unique_ptr<Objective> {
            return std::make_unique<Dpo>(inputs.sections.get<DpoConfig>(), inputs.dataset);
          },
          .figures = dpo_figures,
          .tracked = dpo_tracked};
}

}  // namespace peftrun::objectives
