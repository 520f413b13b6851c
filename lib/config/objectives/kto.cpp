#include "config/objectives/kto.hpp"

#include "config/errors.hpp"
#include "config/objectives.hpp"
#include "config/sections/sections.hpp"
#include "core/error.hpp"

namespace peftrun::config::objectives {
namespace {

std::vector<Setting> kto_settings() {
  using S = KtoConfig;
  return {
      {"kto.beta", "0.1", field(&S::beta, positive()),
       "A higher value keeps the model closer to the reference model."},
      {"kto.desirable_weight", "1.0", field(&S::desirable_weight, non_negative()),
       "The weight of a good answer's loss."},
      {"kto.undesirable_weight", "1.0", field(&S::undesirable_weight, non_negative()),
       "The weight of a bad answer's loss."},
      {"kto.loss", "kto",
       field(&S::loss, choice<KtoLoss>({{"kto", KtoLoss::kKto}, {"apo_zero_unpaired", KtoLoss::kApoZero}})),
       "`apo_zero_unpaired` has no KL term."},
  };
}

void adjust_kto_needs(const ObjectiveSections& sections, Needs& needs) {
  needs.mismatches = sections.get<KtoConfig>().loss == KtoLoss::kKto;
}

void check_kto(const Config& config, Errors& errors) {
  const auto& kto = config.objectives.get<KtoConfig>();
  errors.check({"kto.desirable_weight", "kto.undesirable_weight"}, [&] {
    if (kto.desirable_weight > 0 || kto.undesirable_weight > 0) return;
    throw InputError("{}: kto.undesirable_weight is 0 too, so nothing would be learned; raise one of them",
                     describe_key(config.origins, "kto.desirable_weight"));
  });
}

}  // namespace

ObjectiveInfo kto() {
  return {.title = "KTO",
          .description = "Kahneman-Tversky optimization on answers that are labelled good or bad",
          .needs = {.examples = ExampleKind::kLabelled, .reference = true, .no_dropout = true},
          .adjust_needs = adjust_kto_needs,
          .learning_rate = "1e-6",
          .best_metrics = {"reward_margin", "reward_chosen", "logp_chosen"},
          .other_metrics = {"reward_rejected", "logp_rejected", "kl"},
          .settings = kto_settings,
          .check = check_kto};
}

}  // namespace peftrun::config::objectives
