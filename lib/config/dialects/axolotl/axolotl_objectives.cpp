#include "config/dialects/axolotl/axolotl_objectives.hpp"

#include <fmt/format.h>

#include "config/dialects/dpo_keys.hpp"
#include "config/dialects/grpo_keys.hpp"
#include "config/dialects/reward_functions.hpp"

namespace peftrun::config {
namespace {

constexpr std::string_view kUnusedUnderTrl =
    // They overlap sampling and rewards with training.
    "use_data_producer async_prefetch prefetch_depth streaming_* reward_num_workers "
    "skip_zero_advantage_batches "
    // Details of features that are off, or refused by their main key.
    "replay_recompute_logps reroll_max_groups reward_processing_classes "
    // These are TRL's, and axolotl does not hand them on.
    "chat_template_kwargs generation_kwargs steps_per_generation num_generations_eval max_prompt_length "
    "delta "
    "sapo_* vespo_* top_entropy_quantile";

void refuse_stored_teacher(Keys& keys) {
  Entry cause = keys.peek("kd_trainer");
  if (cause && is_off(cause->node())) cause.reset();
  if (const Entry plugins = keys.peek("plugins")) {
    for (const Value& plugin : items_of(*plugins)) {
      if (plugin.node().text.starts_with("axolotl.integrations.kd.")) cause = plugin;
    }
  }
  if (!cause) return;
  refuse(*cause,
         "it runs the teacher itself, and reads no stored log-probabilities. Remove the plugin and the kd_ "
         "keys, "
         "give the data `type: chat_template`, and pass train.objective=distill distill.teacher=MODEL "
         "distill.on_policy=0 distill.beta=0");
}

void read_axolotl_grpo(Keys& keys, const Value& method, Keys& trl, Translation& out) {
  if (const Entry packs = keys.take_if_on("sample_packing")) packs->fail("GRPO packs nothing; remove it");
  translate_reward_functions(trl, std::nullopt, out);
  translate_grpo(trl, /*normalizes_each=*/method.text() == "gdpo", out);
  if (!trl.peek("max_completion_length"))
    out.notices.emplace_back("without trl.max_completion_length, grpo.max_tokens limits the answers");
  if (trl.peek("chat_template_kwargs") || keys.peek("chat_template_kwargs")) {
    out.notices.emplace_back(
        "as in axolotl, chat_template_kwargs does nothing under GRPO; to apply it, pass it as "
        "tokenizer.template_args");
  }
  pass_over_samplers(trl, out);
  trl.pass_over(kUnusedUnderTrl);
  trl.finish({kSamplingLacking, kGrpoLacking});
}

}  // namespace

Trainer axolotl_trainer(Keys& keys) {
  refuse_stored_teacher(keys);
  const Entry method = keys.take("rl");
  if (!method || is_off(method->node())) return Trainer::kSft;
  const std::string& name = method->text();
  if (!is_listed(name, "dpo ipo kto orpo simpo grpo gdpo"))
    refuse(*method, "give dpo, ipo, kto, orpo, simpo, grpo or gdpo, or remove it for SFT");
  return trainer_for(name).value_or(name == "ipo" ? Trainer::kDpo : Trainer::kGrpo);
}

void translate_axolotl_objective(Keys& keys, Trainer trainer, Translation& out) {
  if (trainer == Trainer::kSft) {
    keys.pass_over("rl_beta dpo_beta dpo_loss_type dpo_label_smoothing");
    keys.pass_over("dataloader_drop_last");  // It is on by default, and docs/switching.md says what differs.
    out.notices.emplace(
        out.notices.begin(),
        "all targets of a step weigh the same, where axolotl averages its micro-batches' losses");
    return;
  }
  const Value method = keys.require("rl");
  out.set("train.objective", objective_of(trainer), method);
  const Node no_keys{.kind = Node::Kind::kMap};
  Keys trl = keys.inside(keys.take("trl").value_or(Value(no_keys, "trl", "a map")));

  // From the strongest key to the weakest.
  const std::string beta = fmt::format("{}.beta", objective_of(trainer));
  for (const Entry& given : {trl.take("beta"), keys.take("rl_beta dpo_beta"),
                             trainer == Trainer::kOrpo ? keys.take("orpo_alpha") : std::nullopt})
    out.settings.contains(beta) ? keys.pass_over(given) : out.copy(beta, given);

  if (method.text() == "ipo") {
    out.copy("dpo.loss", method);
    keys.pass_over("dpo_loss_type dpo_loss_weights");
  } else if (trainer == Trainer::kDpo) {
    translate_dpo_smoothing(keys, "dpo_label_smoothing", translate_dpo_losses(keys, "dpo_", out), out);
  } else if (trainer == Trainer::kKto) {
    for (const std::string name : {"desirable_weight", "undesirable_weight"}) {
      // axolotl takes 0 for 1.
      if (const Entry weight = keys.peek("kto_" + name); weight && !is_off(weight->node()))
        out.copy("kto." + name, keys.take("kto_" + name));
    }
  } else if (trainer == Trainer::kSimpo) {
    out.set_default("simpo.beta", 0.1);
    out.set_default("simpo.sft_weight", 1);
    out.copy("simpo.gamma", keys.take("simpo_gamma"));
    out.copy("simpo.sft_weight", keys.take("cpo_alpha"));
  }
  keys.pass_over("dpo_label_smoothing");
  trainer == Trainer::kGrpo ? read_axolotl_grpo(keys, method, trl, out) : trl.pass_over("*");
}

}  // namespace peftrun::config
