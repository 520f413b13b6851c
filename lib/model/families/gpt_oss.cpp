#include "model/transformer.hpp"

namespace peftrun::families {
namespace {

ModelSpec read_gpt_oss(const Family& family, const JsonFields& config) {
  Transformer model(family, config,
                    {.kv_heads = 8, .head_size = 64, .max_positions = 131072, .norm_epsilon = 1e-5});
  model.read_attention_bias(true);
  model.attention.has_sinks = true;
  model.rope = {.theta = 1.5e5, .needs_settings = true};
  model.read_sliding_window(128);
  model.set_full_attention_period(2);
  model.read_layer_types();

  ExpertsConfig& experts =
      model.read_experts(spelling_in(config, "num_local_experts", "num_experts"), 128, 4);
  experts.router = "mlp.router";
  experts.router_bias = experts.expert.bias = {.is_present = true};
  experts.expert.in = {"gate_up_proj"};
  experts.clamp = {.alpha = static_cast<float>(config.positive("swiglu_alpha").value_or(1.702)),
                   .limit = static_cast<float>(config.positive("swiglu_limit").value_or(7))};
  return model.build();
}

}  // namespace

Family gpt_oss() {
  return {.transposed_experts = true,
          .expert_targets = ExpertTargets::kByParameter,
          .overflows_float16 = true,
          .read = read_gpt_oss};
}

}  // namespace peftrun::families
