#pragma once

#include "model/families/common/delta_nets.hpp"
#include "model/families/common/qwen.hpp"

// Qwen3-Next and Qwen3.5, in which three blocks of four have a gated delta net.
namespace peftrun::families {

// The first of `layer_types` is the delta net's, and the others are attention's.
inline Transformer read_qwen_hybrid(const Family& family, const JsonFields& config,
                                    TransformerDefaults defaults,
                                    const std::vector<std::string>& layer_types = {"linear_attention",
                                                                                   "full_attention"}) {
  defaults.head_size = 256;
  defaults.max_positions = 32768;
  Transformer model(family, config, defaults);
  require_silu(model, config);
  model.spec.norms.weight_offset = 1;
  model.attention.qk_norm = QkNorm::kEachHead;
  model.attention.gate = AttentionGate::kWithQueries;
  model.read_attention_bias(false);
  model.rope.rotary_factor = 0.25;
  model.local_mixer = make_half<GatedDeltaNet>(read_delta_net(config, model.spec.hidden));
  model.set_full_attention_period(config.count("full_attention_interval").value_or(4));
  const auto types = model.read_layer_names("layer_types", layer_types);
  for (int64_t layer = 0; types && layer < model.spec.layers; ++layer)
    model.is_sliding[layer] = (*types)[layer] == layer_types.front();
  return model;
}

inline ModelSpec read_qwen3_5(const Family& family, const JsonFields& config) {
  return read_qwen_hybrid(family, config, {.kv_heads = 4}).build();
}

// Every block has experts, whose weights are always normalized.
inline ModelSpec read_qwen3_5_moe(const Family& family, const JsonFields& config) {
  Transformer model = read_qwen_hybrid(family, config, {.intermediate = 1, .kv_heads = 2});
  read_qwen_experts(model, config, {.count = 256, .top_k = 8, .width = 512, .shared_width = 512});
  model.experts->routing.normalizes = true;
  model.dense_layers.clear();
  return model.build();
}

// A text model that was loaded from a multimodal one is saved under that one's names.
inline ModelNames qwen3_5_text_names() {
  return {.respellings = {{"model.", "model.language_model."}},
          .other_parts = qwen_multimodal_names().other_parts};
}

}  // namespace peftrun::families
