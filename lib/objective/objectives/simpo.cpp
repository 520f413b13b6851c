#include "config/objectives/simpo.hpp"

#include <ATen/TensorOperators.h>

#include "objective/objective.hpp"
#include "objective/pairs/pair_step.hpp"

namespace peftrun::objectives {
namespace {

PairTerms simpo_terms(const SimpoConfig& config, const PairLogProbs& policy) {
  const Tensor means = policy.sums / policy.lengths;
  const Tensor shaped = config.alpha == 0 ? means : (means * -config.alpha).expm1() / -config.alpha;
  const Tensor rewards = shaped * config.beta;
  const Tensor losses = logistic_loss(pair_margin(rewards) - config.gamma, config.label_smoothing);
  // Without a weight, TRL reports the SFT loss as 0.
  if (config.sft_weight == 0) return {losses, rewards, means, {losses.new_zeros(losses.sizes())}};
  return {losses + policy.nll * config.sft_weight, rewards, means, {policy.nll}};
}

class Simpo final : public Objective {
 public:
  Simpo(const SimpoConfig& config, const Dataset& pairs) : config_(config), pairs_(pairs) {}

  Task prepare(Engine& engine, std::span<const int64_t> examples) override {
    const PairStep step(engine, pairs_, examples, {"nll_loss"});
    const auto loss = [this, step](const MicroBatchOutput& output) {
      return step.add(output, Tensor(),
                      [&](const PairLogProbs& policy) { return simpo_terms(config_, policy); });
    };
    return {
        {{.dataset = pairs_, .examples = examples, .normalizer = static_cast<double>(examples.size())}, loss},
        [step] { return step.finish(); }};
  }

 private:
  SimpoConfig config_;
  const Dataset& pairs_;
};

}  // namespace

ObjectiveKind simpo() {
  // Its gradients are up to beta times SFT's, and beta is often as high as 10.
  return {.initial_loss_scale = 2048,
          .make = [](const ObjectiveInputs& inputs) -> std::unique_ptr<Objective> {
            return std::make_unique<Simpo>(inputs.sections.get<SimpoConfig>(), inputs.dataset);
          },
          .figures = pair_figures,
          .tracked = tracked_pair_metrics};
}

}  // namespace peftrun::objectives
