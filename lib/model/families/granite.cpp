#include "model/transformer.hpp"

namespace peftrun::families {
namespace {

ModelSpec read_granite(const Family& family, const JsonFields& config) {
  Transformer model(family, config, {.max_positions = 2048});
  model.read_attention_bias(false);
  model.mlp.bias = {model.read_flag("mlp_bias", false), "mlp_bias"};
  model.spec.embedding_scale = config.positive("embedding_multiplier").value_or(1);
  model.spec.scales_after_embedding = true;
  model.attention.rule.scale = config.positive("attention_multiplier").value_or(1);
  model.layout.branch_scale = config.positive("residual_multiplier").value_or(1);
  model.spec.logit_scale = 1 / config.positive("logits_scaling").value_or(1);
  return model.build();
}

}  // namespace

Family granite() { return {.read = read_granite}; }

}  // namespace peftrun::families
