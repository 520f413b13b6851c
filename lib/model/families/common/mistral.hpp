#pragma once

#include "model/transformer.hpp"

namespace peftrun::families {

// Ministral is the same, and transformers takes a Mistral with `layer_types` for one.
inline ModelSpec read_mistral(const Family& family, const JsonFields& config) {
  Transformer model(family, config, {.kv_heads = 8, .max_positions = 131072});
  model.read_sliding_window(4096);
  model.read_layer_types();
  return model.build();
}

inline ModelSpec read_ministral3(const Family& family, const JsonFields& config) {
  Transformer model(family, config,
                    {.kv_heads = 8, .head_size = 128, .max_positions = 262144, .norm_epsilon = 1e-5});
  model.read_sliding_window(std::nullopt);
  const JsonFields rope = config.required(
      &JsonFields::object, config.is_active("rope_scaling") ? "rope_scaling" : "rope_parameters");
  model.attention.query_growth = {
      .beta = rope.required(&JsonFields::number, "llama_4_scaling_beta"),
      .period = rope.required(&JsonFields::count, "original_max_position_embeddings")};
  return model.build();
}

}  // namespace peftrun::families
