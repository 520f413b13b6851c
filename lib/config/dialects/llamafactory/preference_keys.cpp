#include "config/dialects/llamafactory/preference_keys.hpp"

#include <fmt/format.h>

namespace peftrun::config {
namespace {

// The weight of an SFT loss on the chosen side, if there is one.
Entry take_sft_weight(Keys& keys, Translation& out) {
  Entry weight = keys.take("pref_ftx");
  if (!weight || is_off(weight->node())) return std::nullopt;
  out.notices.emplace_back(
      "the SFT loss of pref_ftx is a mean over the step's tokens, where LlamaFactory weighs each pair the "
      "same");
  return weight;
}

void read_factory_dpo(Keys& keys, Translation& out) {
  const Entry loss = keys.take("pref_loss");
  out.copy("dpo.loss", loss);
  out.copy("dpo.label_smoothing", keys.take("dpo_label_smoothing"));
  if (const Entry weight = take_sft_weight(keys, out)) {
    out.set("dpo.loss", OrderedJson::array({loss ? loss->text() : "sigmoid", "sft"}), *weight);
    out.set("dpo.loss_weights", {1, read_as(positive(), *weight)}, *weight);
  }
}

}  // namespace

Trainer factory_trainer(Keys& keys, Stage stage) {
  if (stage != Stage::kDpo) return stage == Stage::kKto ? Trainer::kKto : Trainer::kSft;
  const Entry loss = keys.take("pref_loss");
  if (!loss || is_listed(loss->text(), "sigmoid hinge ipo")) return Trainer::kDpo;
  if (!is_listed(loss->text(), "orpo simpo"))
    refuse(*loss, "give sigmoid, hinge, ipo, orpo or simpo, or set `stage: kto`");
  return loss->text() == "orpo" ? Trainer::kOrpo : Trainer::kSimpo;
}

void translate_factory_preferences(Keys& keys, Trainer trainer, Translation& out) {
  if (trainer == Trainer::kSft) return keys.pass_over("pref_* dpo_label_smoothing ld_alpha ref_model*");
  const std::string beta = fmt::format("{}.beta", objective_of(trainer));
  out.set_default(beta, 0.1);
  out.copy(beta, keys.take("pref_beta"));
  if (trainer == Trainer::kDpo) return read_factory_dpo(keys, out);
  if (trainer == Trainer::kKto) {
    out.copy("kto.desirable_weight", keys.take("kto_chosen_weight"));
    out.copy("kto.undesirable_weight", keys.take("kto_rejected_weight"));
    return keys.pass_over("pref_loss pref_bco_weight dpo_label_smoothing ld_alpha");
  }
  keys.pass_over("pref_bco_weight ref_model*");
  if (trainer == Trainer::kSimpo) {
    out.copy("simpo.gamma", keys.take("simpo_gamma"));
    out.copy("simpo.sft_weight", take_sft_weight(keys, out));
  } else {
    out.set_default("orpo.sft_on", "answer");
  }
}

}  // namespace peftrun::config
