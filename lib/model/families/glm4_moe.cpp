#include "model/families/common/deepseek_experts.hpp"

namespace peftrun::families {
namespace {

ModelSpec read_glm4_moe(const Family& family, const JsonFields& config) {
  Transformer model(family, config, {.kv_heads = 8, .max_positions = 131072, .norm_epsilon = 1e-5});
  model.attention.qkv_bias = {model.read_flag("attention_bias", false), "attention_bias"};
  if (model.read_flag("use_qk_norm", false)) model.attention.qk_norm = QkNorm::kEachHead;
  model.rope.rotary_factor = 0.5;
  read_deepseek_experts(model, config, {.count = 128, .top_k = 8, .width = 1408, .dense_layers = 1});
  skip_prediction_layers(model, config);
  return model.build();
}

}  // namespace

Family glm4_moe() {
  return {
      .expert_targets = ExpertTargets::kByNameWithRouters, .overflows_float16 = true, .read = read_glm4_moe};
}

}  // namespace peftrun::families
