#include "config/objectives/dpo.hpp"

#include <array>

#include "config/errors.hpp"
#include "config/objectives.hpp"
#include "config/sections/sections.hpp"
#include "core/error.hpp"

namespace peftrun::config::objectives {
namespace {

constexpr double kDefaultFAlpha = 0.5;
constexpr double kDefaultDiscopopTau = 0.05;

Type<std::vector<DpoLoss>> dpo_losses() {
  using enum DpoLoss;
  const Type<DpoLoss> one = choice<DpoLoss>({{"sigmoid", kSigmoid},
                                             {"ipo", kIpo},
                                             {"hinge", kHinge},
                                             {"exo_pair", kExoPair},
                                             {"nca_pair", kNcaPair},
                                             {"robust", kRobust},
                                             {"bco_pair", kBcoPair},
                                             {"sppo_hard", kSppoHard},
                                             {"aot", kAot},
                                             {"aot_unpaired", kAotUnpaired},
                                             {"apo_zero", kApoZero},
                                             {"apo_down", kApoDown},
                                             {"discopop", kDiscopop},
                                             {"sft", kSft},
                                             {"sigmoid_norm", kSigmoidNorm},
                                             {"udpo", kUdpo}});
  Type<std::vector<DpoLoss>> type = list_of(one.allowed + ", or a list of them", one);
  type.read = [read = type.read](const Value& value) {
    if (value.node().is_scalar() && value.text().find(',') != std::string::npos)
      value.fail(fmt::format("'{0}' is not one name; for a list, write [{0}]", value.text()));
    std::vector<DpoLoss> losses = read(value);
    if (losses.empty()) value.reject();
    return losses;
  };
  type.write = [write = one.write](const std::vector<DpoLoss>& losses) {
    OrderedJson names = OrderedJson::array();
    for (const DpoLoss loss : losses) names.push_back(write(loss));
    return names.size() == 1 ? names.front() : names;
  };
  return type;
}

Type<FDivergence> f_divergence() {
  using enum FDivergence;
  return choice<FDivergence>({{"reverse_kl", kReverseKl},
                              {"forward_kl", kForwardKl},
                              {"js_divergence", kJensenShannon},
                              {"alpha_divergence", kAlpha}});
}

std::vector<Setting> dpo_settings() {
  using S = DpoConfig;
  return {
      {"dpo.beta", "0.1", field(&S::beta, positive()),
       "A higher value keeps the model closer to the reference model."},
      {"dpo.loss", "sigmoid", field(&S::losses, dpo_losses()),
       "TRL's `loss_type`. The losses of a list are added up."},
      {"dpo.loss_weights", "[]",
       field(&S::loss_weights, list_of("a list of numbers, each at least 0", non_negative())),
       "One for each loss; empty for 1 each."},
      {"dpo.label_smoothing", "0.0", field(&S::label_smoothing, below_one()),
       "The share of pairs taken to be the wrong way round, below 0.5: for `sigmoid`, `robust`, `exo_pair`, "
       "`udpo`, `aot` and `aot_unpaired`."},
      {"dpo.ld_alpha", "", field(&S::ld_alpha, or_unset(between(0, 1))),
       "The weight of the tokens by which one answer of a pair is longer than the other (LD-DPO)."},
      {"dpo.f_divergence", "reverse_kl", field(&S::f_divergence, f_divergence()),
       "The divergence that ties the model to the reference model (f-DPO)."},
      {"dpo.f_alpha", "0.5", field(&S::f_alpha, between(-100, 100)), "The alpha of `alpha_divergence`."},
      {"dpo.discopop_tau", "0.05", field(&S::discopop_tau, positive()), "The temperature of `discopop`."},
  };
}

// Another f-divergence leaves a term in each reward that cancels only in the difference of a pair's two.
bool needs_reverse_kl(DpoLoss loss) {
  using enum DpoLoss;
  constexpr std::array kLosses{kNcaPair, kBcoPair, kSppoHard, kAot, kAotUnpaired, kApoZero, kApoDown};
  return std::ranges::find(kLosses, loss) != kLosses.end();
}

void check_dpo(const Config& config, Errors& errors) {
  const auto& dpo = config.objectives.get<DpoConfig>();
  // The message names the first key.
  const auto refuse = [&](std::initializer_list<std::string_view> keys, bool is_wrong, std::string_view why) {
    errors.check(keys, [&] {
      if (is_wrong) throw InputError("{}: {}", describe_key(config.origins, std::string(*keys.begin())), why);
    });
  };
  refuse(
      {"dpo.label_smoothing"}, dpo.label_smoothing >= 0.5,
      fmt::format("at {} the rejected answers would count as much as the chosen, or more; give less than 0.5",
                  dpo.label_smoothing));
  refuse(
      {"dpo.label_smoothing", "dpo.loss"},
      dpo.label_smoothing > 0 && !dpo.has(DpoLoss::kSigmoid) && !dpo.models_label_noise(),
      "only the sigmoid loss, robust, exo_pair, udpo, aot and aot_unpaired are smoothed; remove it, or set "
      "dpo.loss to one of them");
  refuse(
      {"dpo.loss", "dpo.label_smoothing"}, dpo.has(DpoLoss::kExoPair) && dpo.label_smoothing == 0,
      "exo_pair is infinite without label smoothing; set dpo.label_smoothing, for which its paper has 1e-3");
  const std::vector<double>& weights = dpo.loss_weights;
  refuse({"dpo.loss_weights", "dpo.loss"}, !weights.empty() && weights.size() != dpo.losses.size(),
         fmt::format("the list has {} and dpo.loss has {}; give one weight for each loss", weights.size(),
                     dpo.losses.size()));
  refuse({"dpo.loss_weights"}, !weights.empty() && std::ranges::max(weights) == 0,
         "nothing would be learned; give a weight above 0");
  refuse({"dpo.f_divergence", "dpo.loss"},
         dpo.f_divergence != FDivergence::kReverseKl && std::ranges::any_of(dpo.losses, needs_reverse_kl),
         "nca_pair, bco_pair, sppo_hard, aot, aot_unpaired, apo_zero and apo_down are defined only for "
         "reverse_kl; remove the setting, or choose another dpo.loss");
  refuse({"dpo.f_alpha", "dpo.f_divergence"},
         dpo.f_alpha != kDefaultFAlpha && dpo.f_divergence != FDivergence::kAlpha,
         "it has no effect on this divergence; remove it, or set dpo.f_divergence to alpha_divergence");
  refuse({"dpo.discopop_tau", "dpo.loss"},
         dpo.discopop_tau != kDefaultDiscopopTau && !dpo.has(DpoLoss::kDiscopop),
         "it has no effect on this loss; remove it, or set dpo.loss to discopop");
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
