#include "model/families/common/gemma.hpp"

namespace peftrun::families {
namespace {

ModelSpec read_muse_glimmer(const Family& family, const JsonFields& config) {
  Transformer model(family, config,
                    {.kv_heads = 2, .head_size = 128, .max_positions = 131072, .norm_epsilon = 1e-5},
                    {.activation = "hidden_activation"});
  model.spec.final_norm = model.spec.norms;
  model.spec.norms.weight_offset = 1;
  model.spec.norms_embedding = true;
  model.spec.logit_scale = config.positive("output_multiplier").value_or(1 / std::sqrt(26.0));
  model.spec.logit_cap = read_softcap(config, "final_logit_softcapping", 20);
  model.layout = gemma_layout();
  model.layout.post_norm_epsilon = static_cast<float>(config.positive("post_norm_eps").value_or(1e-8));
  model.attention.qk_norm = QkNorm::kWeightless;
  model.attention.gate = AttentionGate::kOwnLayer;
  model.attention.rule.scale *= config.positive("qk_scale_factor").value_or(3.87);
  model.read_attention_bias(false);
  model.read_sliding_window(2048);
  for (int64_t layer = model.spec.layers - 1; layer >= 0; layer -= 4) model.is_sliding[layer] = false;
  // transformers reads only whether a layer's theta is 0.
  const std::vector<bool> rotates = model.read_layer_flags("layer_rope_theta").value_or(model.is_sliding);
  model.read_layer_types();
  return model.build([&](int64_t layer, LayerConfig& own) {
    if (!rotates[layer]) own.attention.rope.reset();
  });
}

}  // namespace

Family muse_glimmer() {
  return {.config_section = "text_config",
          .names = {.prefix = "model.language_model.",
                    .other_parts = {"vision_tower", "vision_adapter", "vision_projection"}},
          .read = read_muse_glimmer};
}

}  // namespace peftrun::families
