#include "config/objectives/simpo.hpp"

#include "config/objectives.hpp"
#include "config/sections/sections.hpp"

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
       "The share of pairs taken to be the wrong way round."},
      {"simpo.sft_weight", "0.0", field(&S::sft_weight, non_negative()),
       "The weight of an SFT loss on the chosen side; TRL's `cpo_alpha`."},
  };
}

}  // namespace

ObjectiveInfo simpo() {
  return {.title = "SimPO",
          .description = "simple preference optimization on pairs",
          .needs = {.examples = ExampleKind::kPair, .no_dropout = true},
          .learning_rate = "1e-6",
          .settings = simpo_settings};
}

}  // namespace peftrun::config::objectives
