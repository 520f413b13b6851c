#include <cmath>

#include "model/families/common/deepseek_experts.hpp"
#include "model/families/common/gemma.hpp"

namespace peftrun::families {
namespace {

ModelSpec read_beam(const Family& family, const JsonFields& config) {
  Transformer model(family, config, {.kv_heads = 8, .head_size = 128, .max_positions = 8192});
  model.layout = gemma_layout();
  model.spec.logit_cap = read_softcap(config, "final_logit_softcapping", 30);
  model.read_attention_bias(false);
  model.attention.qk_norm = QkNorm::kEachHead;
  model.attention.gate = AttentionGate::kOwnLayer;
  model.attention.has_gate_bias = true;
  model.read_sliding_window(512);
  model.set_full_attention_period(6);
  model.is_sliding.back() = false;
  model.read_layer_types();
  model.rope.local_theta = 1e4;
  read_deepseek_experts(model, config,
                        {.count = 256,
                         .top_k = 8,
                         .width = 2560,
                         .groups = 8,
                         .chosen_groups = 4,
                         .scale = 2.5,
                         .dense_layers = 3,
                         .shared_experts = 0},
                        "num_experts");
  model.read_mlp_layer_types();

  // The stream stays the sum of its n terms so far, over sqrt(n).
  const auto scales_of = [](int64_t n) {
    return ResidualScales{1 / std::sqrt(real(n)), std::sqrt(real(n - 1) / real(n))};
  };
  const std::optional<JsonFields> ropes = config.object("rope_parameters");
  return model.build([&](int64_t layer, LayerConfig& own) {
    own.layout.mixer_scales = scales_of(2 * layer + 2);
    own.layout.ffn_scales = scales_of(2 * layer + 3);
    const bool is_sliding = model.is_sliding[layer];
    if (ropes ? ropes->has(is_sliding ? "sliding_attention" : "full_attention") : is_sliding) return;
    own.attention.rope.reset();
    own.attention.query_growth = {.beta = 0.1, .period = 2048, .offset = 1, .is_power = true};
  });
}

}  // namespace

Family beam() { return {.expert_targets = ExpertTargets::kByNameWithRouters, .read = read_beam}; }

}  // namespace peftrun::families
