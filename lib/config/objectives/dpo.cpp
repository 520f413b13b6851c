#include "config/objectives/dpo.hpp"

#include "config/errors.hpp"
#include "config/objectives.hpp"
#include "config/sections/sections.hpp"
#include "core/error.hpp"

namespace peftrun::config::objectives {
namespace {

std::vector<Setting> dpo_settings() {
  using S = DpoConfig;
  return {
      {"dpo.beta", "0.1", field(&S::beta, positive()),
       "A higher value keeps the model closer to the reference model."},
      {"dpo.loss", "sigmoid",
       field(&S::loss, choice<DpoLoss>({{"sigmoid", DpoLoss::kSigmoid}, {"ipo", DpoLoss::kIpo}})),
       "`ipo` pulls the margin per token towards 1 / (2 beta)."},
      {"dpo.label_smoothing", "0.0", field(&S::label_smoothing, below_one()),
       "The share of pairs taken to be the wrong way round: below 0.5, and for `sigmoid` only."},
  };
}

void check_dpo(const Config& config, Errors& errors) {
  const auto& dpo = config.objectives.get<DpoConfig>();
  errors.check({"dpo.label_smoothing"}, [&] {
    if (dpo.label_smoothing < 0.5) return;
    throw InputError(
        "{}: at {} the rejected answers would count as much as the chosen, or more; give less than 0.5",
        describe_key(config.origins, "dpo.label_smoothing"), dpo.label_smoothing);
  });
  errors.check({"dpo.label_smoothing", "dpo.loss"}, [&] {
    if (dpo.label_smoothing == 0 || dpo.loss == DpoLoss::kSigmoid) return;
    throw InputError("{}: only the sigmoid loss is smoothed; remove it, or set dpo.loss to sigmoid",
                     describe_key(config.origins, "dpo.label_smoothing"));
  });
}

}  // namespace

ObjectiveInfo dpo() {
  return {.title = "DPO",
          .description = "direct preference optimization on pairs",
          .needs = {.examples = ExampleKind::kPair, .reference = true, .no_dropout = true},
          .learning_rate = "5e-6",
          .best_metrics = {"reward_accuracy", "reward_chosen", "logp_chosen"},
          .other_metrics = {"reward_rejected", "logp_rejected"},
          .settings = dpo_settings,
          .check = check_dpo};
}

}  // namespace peftrun::config::objectives
