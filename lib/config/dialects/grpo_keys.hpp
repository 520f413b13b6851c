#pragma once

#include "config/dialects/translation.hpp"

// The keys of TRL's trainers that sample answers. axolotl has most of GRPO's under `trl`.
namespace peftrun::config {

// temperature, top_p and top_k, into `section`.
void translate_sampling(Keys& keys, const std::string& section, Translation& out);

// GRPO's keys that both tools have, but for `beta` and the rewards. Call it once out.batch is set: that
// counts answers, and then counts prompts. With `normalizes_each`, the default is GDPO.
void translate_grpo(Keys& keys, bool normalizes_each, Translation& out);

// Answers for the keys that steer vLLM and the other ways to generate.
void pass_over_samplers(Keys& keys, Translation& out);

constexpr Lacking kSamplingLacking{
    "repetition_penalty=1 generation_kwargs max_tool_calling_iterations tools environment_factory "
    "rollout_func"};
constexpr Lacking kGrpoLacking{
    "top_entropy_quantile=1 entropy_coef use_adaptive_entropy off_policy_mask_threshold=none sync_ref_model "
    "replay_buffer_size reroll_start_fraction=1"};

}  // namespace peftrun::config
