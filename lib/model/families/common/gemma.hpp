#pragma once

#include <cmath>

#include "model/transformer.hpp"

namespace peftrun::families {

// A norm before and after each half of a block.
inline BlockLayout gemma_layout() {
  return {.post_mixer_norm = "post_attention_layernorm",
          .pre_ffn_norm = "pre_feedforward_layernorm",
          .post_ffn_norm = "post_feedforward_layernorm"};
}

// What Gemma 2 and 3 share. Of each `period` blocks, all but the last have a sliding window.
inline Transformer read_gemma(const Family& family, const JsonFields& config, TransformerDefaults defaults,
                              int64_t period) {
  defaults.kv_heads = 4;
  defaults.head_size = 256;
  defaults.activation = "gelu_pytorch_tanh";
  defaults.tied_head = true;
  Transformer model(family, config, defaults, {.activation = "hidden_activation"});
  model.layout = gemma_layout();
  model.spec.norms.weight_offset = 1;
  model.spec.embedding_scale = std::sqrt(real(model.spec.hidden));
  model.read_attention_bias(false);
  if (const auto scalar = config.or_default(&JsonFields::positive, "query_pre_attn_scalar", 256))
    model.attention.rule.scale = 1 / std::sqrt(*scalar);
  model.read_sliding_window(4096);
  if (const auto pattern = config.or_default(&JsonFields::count, "sliding_window_pattern", period))
    model.set_full_attention_period(*pattern);
  model.read_layer_types();
  return model;
}

inline Transformer read_gemma3_decoder(const Family& family, const JsonFields& config) {
  Transformer model = read_gemma(family, config,
                                 {.vocabulary = 262208,
                                  .hidden = 2304,
                                  .intermediate = 9216,
                                  .layers = 26,
                                  .heads = 8,
                                  .max_positions = 131072},
                                 6);
  model.attention.qk_norm = QkNorm::kEachHead;
  model.rope = {.theta = 1e6, .local_theta = 1e4};
  return model;
}

// 0 for none.
inline float read_softcap(const JsonFields& config, const std::string& key, std::optional<double> fallback) {
  return static_cast<float>(config.or_default(&JsonFields::positive, key, fallback).value_or(0));
}

}  // namespace peftrun::families
