#pragma once

#include "model/transformer.hpp"

namespace peftrun::families {

// What OLMo 2 and 3 share: norms only after each half of a block.
inline Transformer read_olmo(const Family& family, const JsonFields& config,
                             const TransformerDefaults& defaults = {.max_positions = 2048,
                                                                    .norm_epsilon = 1e-5}) {
  Transformer model(family, config, defaults);
  model.layout = {.pre_mixer_norm = {},
                  .post_mixer_norm = "post_attention_layernorm",
                  .pre_ffn_norm = {},
                  .post_ffn_norm = "post_feedforward_layernorm"};
  model.attention.qk_norm = QkNorm::kAllHeads;
  model.read_attention_bias(false);
  return model;
}

}  // namespace peftrun::families
