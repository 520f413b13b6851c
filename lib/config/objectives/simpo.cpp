#include "config/objectives/simpo.hpp"

#include "config/errors.hpp"
#include "config/objectives.hpp"
#include "config/sections/sections.hpp"
#include "core/error.hpp"

namespace peftrun::config::objectives {
namespace {

std::vector<Setting> simpo_settings() {
  using S = SimpoConfig;
  return {
      {"simpo.beta", "2.0", field(&S::beta, positive()),
       "A reward is this times an answer's mean log-probability."},
      {"simpo.gamma", "0.5", field(&S::gamma, non_negative()),
       "The margin that the chosen reward should have over the rejected."},
      {"simpo.label_smoothing", "0.0", field(&S::label_smoothing, below_one()),
       "The share of pairs taken to be the wrong way round, below 0.5."},
      {"simpo.sft_weight", "0.0", field(&S::sft_weight, non_negative()),
       "The weight of an SFT loss on the chosen side; TRL's `cpo_alpha`."},
      {"simpo.alpha", "0.0", field(&S::alpha, between(-10, 10)),
       "Unless 0, a reward is beta (1 - p^-alpha) / alpha, where log p is that mean (AlphaPO)."},
  };
}

void check_simpo(const Config& config, Errors& errors) {
  const double smoothing = config.objectives.get<SimpoConfig>().label_smoothing;
  errors.check({"simpo.label_smoothing"}, [&] {
    if (smoothing < 0.5) return;
    throw InputError(
        "{}: at {} the rejected answers would count as much as the chosen, or more; give less than 0.5",
        describe_key(config.origins, "simpo.label_smoothing"), smoothing);
  });
}

}  // namespace

ObjectiveInfo simpo() {
  return {.title = "SimPO",
          .description = "simple preference optimization on pairs",
          .needs = {.examples = ExampleKind::kPair, .no_dropout = true},
          .learning_rate = "1e-6",
          .best_metrics = {"reward_accuracy", "reward_chosen", "logp_chosen"},
          .other_metrics = {"reward_rejected", "logp_rejected", "nll_loss"},
          .settings = simpo_settings,
          .check = check_simpo};
}

}  // namespace peftrun::config::objectives
