#pragma once

#include "model/transformer.hpp"

namespace peftrun::families {

inline void read_granite_multipliers(Transformer& model, const JsonFields& config) {
  model.spec.embedding_scale = config.positive("embedding_multiplier").value_or(1);
  model.spec.scales_after_embedding = true;
  model.attention.rule.scale = config.positive("attention_multiplier").value_or(1);
  model.layout.mixer_scales.branch = model.layout.ffn_scales.branch =
      config.positive("residual_multiplier").value_or(1);
  model.spec.logit_scale = 1 / config.positive("logits_scaling").value_or(1);
}

inline ExpertsConfig& read_granite_experts(Transformer& model) {
  ExpertsConfig& experts = model.read_experts("num_local_experts", 8, 2);
  experts.path = "block_sparse_moe.experts";
  experts.router = "block_sparse_moe.router";
  return experts;
}

inline ModelNames granite_expert_names() {
  return {.respellings = {{"_moe.experts.gate_up_proj", "_moe.input_linear.weight", true},
                          {"_moe.experts.down_proj", "_moe.output_linear.weight", true},
                          {"_moe.router", "_moe.router.layer", true}}};
}

}  // namespace peftrun::families
