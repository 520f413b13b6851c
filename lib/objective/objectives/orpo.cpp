#include "config/objectives/orpo.hpp"

#include <ATen/TensorOperators.h>

#include <algorithm>

#include "objective/objective.hpp"
#include "objective/pairs/pair_step.hpp"

namespace peftrun::objectives {
namespace {

// log(p / (1 - p)). Nearer to 0 than float32's step, a log-probability is only rounding, and may be 0 itself.
// It is held there, but keeps its derivative: the head's gradient, which is that small too, cancels it.
Tensor orpo_log_odds(const Tensor& log_probs) {
  constexpr double kHighest = -1e-7;
  const Tensor held = log_probs.detach().clamp_max(kHighest) + (log_probs - log_probs.detach());
  return held - (-held.expm1()).log();
}

// policy.sums are the answers' mean log-probabilities.
PairTerms orpo_terms(const OrpoConfig& config, const PairLogProbs& policy) {
  const Tensor nll = config.sft_on == OrpoSft::kSequence ? policy.nll : -chosen_side(policy.sums);
  const Tensor log_odds_ratio = pair_margin(orpo_log_odds(policy.sums));
  const Tensor penalty = logistic_loss(log_odds_ratio);
  return {
      nll + penalty * config.beta, policy.sums * config.beta, policy.sums, {nll, -penalty, log_odds_ratio}};
}

class Orpo final : public Objective {
 public:
  Orpo(const OrpoConfig& config, const Dataset& pairs) : config_(config), pairs_(pairs) {}

  Task prepare(Engine& engine, std::span<const int64_t> examples) override {
    const auto scored = std::make_shared<const Scored>(relabel(examples));
    // TRL's names, in which the ratio is log s(log_odds_chosen).
    const PairStep step(engine, scored->pairs, scored->examples,
                        {"nll_loss", "log_odds_ratio", "log_odds_chosen"});
    const auto loss = [this, examples, step](const MicroBatchOutput& output) {
      return step.add(output, upload(mean_weights(examples, output.batch.slots), output.log_probs.device()),
                      [&](const PairLogProbs& policy) { return orpo_terms(config_, policy); });
    };
    const auto finish = [scored, step] {
      Scores scores = step.finish();
      scores.counts = count_tokens(scored->pairs, scored->examples);
      return scores;
    };
    const auto count = static_cast<double>(examples.size());
    return {{{.dataset = scored->pairs, .examples = scored->examples, .normalizer = count}, loss}, finish};
  }

 private:
  // The step's pairs, with a label on every token that the loss reads.
  struct Scored {
    Dataset pairs;
    std::vector<int64_t> examples;
  };

  bool scores_prompts() const { return config_.sft_on == OrpoSft::kSequence; }

  Scored relabel(std::span<const int64_t> examples) const {
    Scored scored;
    for (const int64_t index : examples) {
      const Example pair = pairs_[index];
      std::vector<int32_t> labels(pair.labels.begin(), pair.labels.end());
      if (scores_prompts()) std::ranges::copy(pair.input_ids.first(pair.rejected_start), labels.begin());
      scored.pairs.add({pair.input_ids, labels, pair.rejected_start});
    }
    scored.examples = every_example(scored.pairs);
    return scored;
  }

  // For each of those labels in a micro-batch: 1 over its answer's length, or 0 if it is no part of one.
  std::vector<double> mean_weights(std::span<const int64_t> examples, const Slots& slots) const {
    std::vector<double> weights;
    for (const int64_t slot : slots) {
      bool is_all_scored = scores_prompts();
      for (const Example& side : pairs_[examples[slot]].sequences()) {
        const double weight = 1 / static_cast<double>(side.trained_tokens());
        for (const int32_t label : side.labels.subspan(1)) {
          if (label != kIgnoreLabel || is_all_scored) weights.push_back(label != kIgnoreLabel ? weight : 0);
        }
        is_all_scored = false;
      }
    }
    return weights;
  }

  OrpoConfig config_;
  const Dataset& pairs_;
};

std::vector<Figure> orpo_figures(const Scores& scores) {
  std::vector<Figure> figures = pair_figures(scores);
  figures.insert(figures.begin() + 2, {"SFT loss", scores["nll_loss"], 4});
  return figures;
}

}  // namespace

ObjectiveKind orpo() {
  return {.make = [](const ObjectiveInputs& inputs) -> std::unique_ptr<Objective> {
            return std::make_unique<Orpo>(inputs.sections.get<OrpoConfig>(), inputs.dataset);
          },
          .figures = orpo_figures,
          .tracked = tracked_pair_metrics};
}

}  // namespace peftrun::objectives
