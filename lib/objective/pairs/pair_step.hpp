#pragma once

#include <functional>
#include <span>
#include <vector>

#include "engine/engine.hpp"
#include "objective/scores.hpp"

// What the objectives on preference pairs have in common. Their tensors are float64, and one of shape
// [pairs, 2] has the chosen side first.
namespace peftrun {

inline Tensor chosen_side(const Tensor& sides) { return sides.select(1, 0); }
inline Tensor rejected_side(const Tensor& sides) { return sides.select(1, 1); }
inline Tensor pair_margin(const Tensor& sides) { return chosen_side(sides).sub(rejected_side(sides)); }

// -(1 - e) log s(z) - e log s(-z), where e is the share of pairs that are taken to be the wrong way round.
Tensor logistic_loss(const Tensor& z, double flipped = 0);

// [pairs, 2], from a value for each label. `weights` is undefined, or also has one for each.
Tensor sum_by_side(const PackedBatch& batch, const Tensor& values, const Tensor& weights);

// What the policy makes of a micro-batch's pairs.
struct PairLogProbs {
  Tensor sums;     // [pairs, 2]: of the labels' log-probabilities, each times its weight.
  Tensor lengths;  // [pairs, 2]: the numbers of labels.
  // [pairs]. Its mean over the step's pairs is the cross-entropy of all their chosen sides' labels together.
  Tensor nll;
};

struct PairTerms {
  Tensor losses;                    // [pairs]
  Tensor rewards;                   // [pairs, 2]
  Tensor log_probs;                 // [pairs, 2], as they are reported.
  std::vector<Tensor> own_metrics;  // [pairs] each.
};

// Adds up one step's loss and metrics, each a mean over the pairs. Copies share the sums.
class PairStep {
 public:
  using Loss = std::function<PairTerms(const PairLogProbs&)>;

  // `own_metrics` names those of PairTerms.
  PairStep(Engine& engine, const Dataset& pairs, std::span<const int64_t> examples,
           std::vector<const char*> own_metrics = {});

  // Returns what an Engine::LossFunction does, by differentiating `loss`. `weights` is as in sum_by_side().
  Tensor add(const MicroBatchOutput& output, const Tensor& weights, const Loss& loss) const;
  // All ranks must call it.
  Scores finish() const;

 private:
  Engine* engine_;
  double pairs_;
  double chosen_labels_ = 0;
  std::vector<const char*> metrics_;
  Tensor sums_;  // The loss, and then each metric.
};

// For an ObjectiveKind. An objective's own metrics are tracked under the names that they have.
std::vector<Figure> pair_figures(const Scores& scores);
Metrics tracked_pair_metrics(const Scores& scores);

}  // namespace peftrun
