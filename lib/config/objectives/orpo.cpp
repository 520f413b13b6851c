#include "config/objectives/orpo.hpp"

#include "config/objectives.hpp"
#include "config/sections/sections.hpp"

namespace peftrun::config::objectives {
namespace {

std::vector<Setting> orpo_settings() {
  using S = OrpoConfig;
  return {
      {"orpo.beta", "0.1", field(&S::beta, non_negative()),
       "The weight of the odds-ratio term beside the SFT loss; the paper's lambda."},
      {"orpo.sft_on", "sequence",
       field(&S::sft_on, choice<OrpoSft>({{"sequence", OrpoSft::kSequence}, {"answer", OrpoSft::kAnswer}})),
       "What the SFT loss covers: the prompt and the chosen answer, as in TRL, or that answer alone."},
  };
}

void adjust_orpo_needs(const ObjectiveSections& sections, Needs& needs) {
  needs.scores_prompts = sections.get<OrpoConfig>().sft_on == OrpoSft::kSequence;
}

}  // namespace

ObjectiveInfo orpo() {
  return {.title = "ORPO",
          .description = "odds-ratio preference optimization on pairs",
          .needs = {.examples = ExampleKind::kPair, .no_dropout = true},
          .adjust_needs = adjust_orpo_needs,
          .learning_rate = "1e-6",
          .best_metrics = {"reward_accuracy", "reward_chosen", "logp_chosen", "log_odds_ratio",
                           "log_odds_chosen"},
          .other_metrics = {"reward_rejected", "logp_rejected", "nll_loss"},
          .settings = orpo_settings};
}

}  // namespace peftrun::config::objectives
