#include "config/objectives/kto.hpp"

#include "config/objectives.hpp"
#include "config/sections/sections.hpp"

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

}  // namespace

ObjectiveInfo kto() {
  return {.title = "KTO",
          .description = "Kahneman-Tversky optimization on answers that are labelled good or bad",
          .needs = {.reference = true, .no_dropout = true},
          .learning_rate = "1e-6",
          .settings = kto_settings};
}

}  // namespace peftrun::config::objectives
