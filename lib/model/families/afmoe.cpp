#include <algorithm>
#include <cmath>

#include "model/transformer.hpp"

namespace peftrun::families {
namespace {

ModelSpec read_afmoe(const Family& family, const JsonFields& config) {
  Transformer model(family, config, {.head_size = 128, .max_positions = 16384, .norm_epsilon = 1e-5});
  model.layout = {.post_mixer_norm = "post_attention_layernorm",
                  .pre_ffn_norm = "pre_mlp_layernorm",
                  .post_ffn_norm = "post_mlp_layernorm"};
  if (model.read_flag("mup_enabled", false)) model.spec.embedding_scale = std::sqrt(real(model.spec.hidden));
  model.spec.scales_after_embedding = true;
  model.read_attention_bias(false);
  model.attention.qk_norm = QkNorm::kEachHead;
  model.attention.gate = AttentionGate::kOwnLayer;
  model.read_sliding_window(1024);
  model.set_full_attention_period(config.count("global_attn_every_n_layers").value_or(4));
  model.read_layer_types();

  ExpertsConfig& experts = model.read_experts("num_experts", 64, 6);
  experts.expert.width = config.count("moe_intermediate_size").value_or(1408);
  experts.routing.is_sigmoid = true;
  experts.routing.scale = config.positive("route_scale").value_or(1);
  experts.router = "mlp.router.gate";
  experts.choice_bias = "mlp.expert_bias";
  experts.shared = model.mlp_under("mlp.shared_experts",
                                   read_at_most(config, "num_shared_experts", 2, 64) * experts.expert.width);
  const int64_t dense = std::min(config.size("num_dense_layers").value_or(1), model.spec.layers);
  for (int64_t layer = 0; layer < dense; ++layer) model.dense_layers.insert(layer);
  return model.build([&](int64_t layer, LayerConfig& own) {
    if (!model.is_sliding[layer]) own.attention.rope.reset();
  });
}

}  // namespace

Family afmoe() { return {.expert_targets = ExpertTargets::kByNameWithRouters, .read = read_afmoe}; }

}  // namespace peftrun::families
