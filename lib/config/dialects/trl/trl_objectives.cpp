#include "config/dialects/trl/trl_objectives.hpp"

#include <algorithm>
#include <array>

#include "config/dialects/dpo_keys.hpp"
#include "config/dialects/grpo_keys.hpp"
#include "config/dialects/reward_functions.hpp"

namespace peftrun::config {
namespace {

// Text pairs stay text, whatever the model.
void read_trl_pairs(Keys& keys, Translation& out) {
  out.set_default("data.format", "preference");
  keys.pass_over("dataset_kwargs");
}

// These trainers read the field `prompt`, of any length, and a text in it stays text.
void read_trl_prompts(Keys& keys, Translation& out) {
  out.set_default("data.format", "completion");
  out.set_default("data.columns", {{"prompt", "prompt"}});
  out.set_default("data.max_length", "none");
  out.set_default("data.too_long", "drop");
  out.copy("data.shuffle", keys.take("shuffle_dataset"));
  out.copy("tokenizer.template_args", keys.take("chat_template_kwargs"));
  if (const Entry endless = keys.peek_null("max_completion_length"))
    out.errors.attempt([&] { endless->fail("an answer needs a limit here; give a number"); });
  keys.pass_over("max_length");
  pass_over_samplers(keys, out);
}

void read_teacher(Keys& keys, Translation& out) {
  const Entry teacher = keys.take("teacher_model_name_or_path");
  if (teacher && teacher->node().is_map()) refuse(*teacher, "give one teacher");
  out.copy("distill.teacher", teacher);
  out.copy("distill.teacher_revision", keys.take("teacher_model_revision"));
  out.set_default("distill.teacher_quantization", "none");  // load_in_4bit is the student's alone.
  out.copy("distill.beta", keys.take("beta"));
  if (const Entry given = keys.take("teacher_model_init_kwargs")) {
    Keys arguments = keys.inside(*given);
    out.copy("distill.teacher_revision", arguments.take("revision"));
    arguments.pass_over(
        "dtype torch_dtype attn_implementation trust_remote_code use_cache device_map low_cpu_mem_usage");
    arguments.finish({{"quantization_config load_in_*", "remove it, and pass distill.teacher_quantization"}});
  }
}

// TRL has a key for each sign of the advantage.
void read_by_sign(Keys& keys, const std::string& name, const char* setting, std::array<double, 2> usual,
                  Translation& out) {
  const Entry cause = keys.peek(name + "_pos " + name + "_neg");
  const OrderedJson both{keys.number_or(name + "_pos", positive(), usual[0]),
                         keys.number_or(name + "_neg", positive(), usual[1])};
  if (cause) out.set(setting, both, *cause);
}

}  // namespace

void translate_trl_dpo(Keys& keys, bool smooths_sigmoid, Translation& out) {
  read_trl_pairs(keys, out);
  out.copy("dpo.beta", keys.take("beta"));
  const std::vector<std::string> losses = translate_dpo_losses(keys, "", out);
  if (std::ranges::count(losses, "discopop") > 0) out.copy("dpo.discopop_tau", keys.take("discopop_tau"));
  const Entry divergence = keys.take("f_divergence_type");
  out.copy("dpo.f_divergence", divergence);
  if (divergence && divergence->text() == "alpha_divergence")
    out.copy("dpo.f_alpha", keys.take("f_alpha_divergence_coef"));
  if (!smooths_sigmoid) return translate_dpo_smoothing(keys, "label_smoothing", losses, out);
  out.copy("dpo.label_smoothing", keys.take("label_smoothing"));
}

void translate_trl_kto(Keys& keys, Translation& out) {
  out.copy("kto.loss", keys.take("loss_type"));
  for (const std::string name : {"beta", "desirable_weight", "undesirable_weight"})
    out.copy("kto." + name, keys.take(name));
}

void translate_trl_orpo(Keys& keys, Translation& out) {
  read_trl_pairs(keys, out);
  out.copy("orpo.beta", keys.take("beta"));
}

void translate_trl_cpo(Keys& keys, Translation& out) {
  read_trl_pairs(keys, out);
  const Entry loss = keys.take("loss_type");
  if (loss && !is_listed(loss->text(), "simpo alphapo"))
    refuse(*loss, "of CPO's losses it has only simpo and alphapo");
  out.copy("simpo.alpha", keys.take("alpha"));
  out.set_default("simpo.beta", 0.1);
  out.copy("simpo.beta", keys.take("beta"));
  out.copy("simpo.gamma", keys.take("simpo_gamma"));
  out.copy("simpo.label_smoothing", keys.take("label_smoothing"));
  if (loss && loss->text() == "alphapo") return keys.pass_over("cpo_alpha");
  out.set_default("simpo.sft_weight", 1);
  out.copy("simpo.sft_weight", keys.take("cpo_alpha"));
}

void translate_trl_distillation(Keys& keys, Translation& out) {
  read_teacher(keys, out);
  translate_sampling(keys, "distill", out);
  out.copy("distill.max_tokens", keys.take("max_completion_length"));
  read_trl_prompts(keys, out);
}

void translate_trl_gkd(Keys& keys, Translation& out) {
  read_teacher(keys, out);
  const OrderedJson defaults{{"distill.beta", 0.5},
                             {"distill.on_policy", 0.5},
                             {"distill.max_tokens", 128},
                             {"distill.sampling_temperature", 0.9},
                             {"data.columns", {{"messages", "messages"}}},
                             {"data.train_on", "last_response"},
                             {"data.too_long", "drop"}};
  for (const auto& [key, value] : defaults.items()) out.set_default(key, value);
  out.copy("distill.on_policy", keys.take("lmbda"));
  out.copy("distill.max_tokens", keys.take("max_new_tokens max_completion_length"));
  out.copy("distill.sampling_temperature", keys.take("temperature"));  // Its divergence is at 1.
  const Entry on_policy = keys.peek("lmbda");
  if (const Entry dictated = keys.take_if_on("seq_kd");
      dictated && on_policy && is_number(on_policy->node(), 1)) {
    keys.pass_over(dictated);
  } else if (dictated) {
    out.errors.attempt([&] { refuse(*dictated, "remove it, and put the teacher's answers in the rows"); });
  }
  out.notices.emplace_back("a conversation over max_length is dropped, where GKD cuts it");
  // It inherits these from SFT, but prepares the conversations itself.
  keys.pass_over(
      "dataset_kwargs dataset_text_field completion_only_loss assistant_only_loss packing_strategy "
      "loss_type");
}

void translate_trl_grpo(Keys& keys, Translation& out) {
  out.copy("grpo.beta", keys.take("beta"));
  out.copy("grpo.eval_generations", keys.take("num_generations_eval"));
  translate_reward_functions(keys, keys.take("reward_model_name_or_path"), out);
  translate_grpo(keys, /*normalizes_each=*/false, out);
  if (!is_listed(keys.text_or("loss_type", ""), "cispo sapo vespo"))
    out.copy("grpo.delta", keys.take("delta"));
  keys.pass_over("delta");
  read_by_sign(keys, "sapo_temperature", "grpo.sapo_temperatures", {1.0, 1.05}, out);
  read_by_sign(keys, "vespo_k", "grpo.vespo_k", {2.0, 3.0}, out);
  read_by_sign(keys, "vespo_lambda", "grpo.vespo_lambda", {3.0, 2.0}, out);
  // It counts micro-batches.
  const Entry accumulation = keys.peek("gradient_accumulation_steps");
  if (const Entry steps = keys.take("steps_per_generation");
      steps && parse_number(accumulation ? accumulation->node().text : "1") != read_as(positive(), *steps)) {
    out.errors.attempt([&] {
      refuse(*steps,
             "each optimizer step here has a batch of answers of its own, so remove it, or make "
             "gradient_accumulation_steps the same");
    });
  }
  read_trl_prompts(keys, out);
}

}  // namespace peftrun::config
