#include "config/dialects/grpo_keys.hpp"

#include <fmt/format.h>

#include <limits>
#include <numeric>

namespace peftrun::config {
namespace {

constexpr std::string_view kSamplerMachinery =
    "use_vllm vllm_* use_transformers_* transformers_continuous_batching_config cache_implementation "
    "ds3_gather_for_generation cast_lm_head_to_fp32 use_liger_loss log_completions* log_multimodal "
    "log_unique_prompts num_completions_to_print "
    // Details of features that are off, or refused by their main key.
    "ref_model_mixup_alpha ref_model_sync_steps entropy_coef_* entropy_target";

void translate_reward_scaling(Keys& keys, bool normalizes_each, Translation& out) {
  const auto orders = choice<bool>({{"sum_then_normalize", false}, {"normalize_then_sum", true}});
  normalizes_each = keys.take_or("multi_objective_aggregation", orders, normalizes_each);
  out.set_default("grpo.normalize_each_reward", normalizes_each);
  if (normalizes_each) return keys.pass_over("scale_rewards");
  const Entry scaling = keys.take("scale_rewards");
  if (const std::optional<bool> is_on = scaling ? parse_boolean(scaling->node().text) : std::nullopt) {
    out.set("grpo.scale_rewards", *is_on ? "group" : "none", *scaling);
  } else {
    out.copy("grpo.scale_rewards", scaling);
  }
}

// A group may span devices, so the fewest devices that hold whole groups count as one.
void count_prompts(int64_t generations, Translation& out) {
  const int64_t answers = out.batch.examples;
  const int64_t devices = generations / std::gcd(answers, generations);
  out.batch.examples = answers * devices / generations;
  out.batch.sharers *= devices;
  if (devices == 1) return;
  out.notices.push_back(
      fmt::format("{} answers on each device make whole groups of {} only on a multiple of {} devices; on "
                  "others the batch "
                  "is that of the multiple below, or of {}",
                  answers, generations, devices, devices));
}

}  // namespace

void translate_sampling(Keys& keys, const std::string& section, Translation& out) {
  out.copy(section + ".temperature", keys.take("temperature"));
  out.copy(section + ".top_p", keys.take("top_p"));
  // vLLM spells "all" as -1.
  if (const Entry most = keys.take("top_k"); most && !is_number(most->node(), -1))
    out.copy(section + ".top_k", most);
}

void translate_grpo(Keys& keys, bool normalizes_each, Translation& out) {
  translate_sampling(keys, "grpo", out);
  for (const auto& [theirs, ours] : {std::pair{"max_completion_length", "grpo.max_tokens"},
                                     {"min_p", "grpo.min_p"},
                                     {"loss_type", "grpo.loss"},
                                     {"num_iterations", "grpo.iterations"},
                                     {"epsilon", "grpo.epsilon"},
                                     {"epsilon_high", "grpo.epsilon_high"},
                                     {"importance_sampling_level", "grpo.importance_sampling"},
                                     {"mask_truncated_completions", "grpo.mask_cut_off"},
                                     {"use_bias_correction_kl", "grpo.kl_correction"}})
    out.copy(ours, keys.take(theirs));
  translate_reward_scaling(keys, normalizes_each, out);

  if (const Entry size = keys.take("generation_batch_size");
      size && read_as(integer(1), *size) != out.batch.examples) {
    out.errors.attempt([&] {
      refuse(
          *size,
          "each optimizer step here has a batch of answers of its own, so remove it; to have that many in a "
          "step, pass their prompts as train.batch_size=N");
    });
  }
  const Entry generations = keys.take("num_generations");
  out.copy("grpo.generations", generations);
  const int64_t group = generations ? parse_integer(generations->node().text).value_or(0) : 8;
  // The setting reports a bad one.
  if (group > 1 && group <= std::numeric_limits<int16_t>::max()) count_prompts(group, out);
}

void pass_over_samplers(Keys& keys, Translation& out) {
  if (const Entry pattern = keys.take("vllm_structured_outputs_regex vllm_guided_decoding_regex"))
    out.errors.attempt([&] { refuse(*pattern, "remove it to sample freely"); });
  keys.pass_over(kSamplerMachinery);
}

}  // namespace peftrun::config
