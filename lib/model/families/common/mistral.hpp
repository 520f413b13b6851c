#pragma once

#include "model/families/common/deepseek_attention.hpp"
#include "model/families/common/deepseek_experts.hpp"

namespace peftrun::families {

// Ministral is the same, and transformers takes a Mistral with `layer_types` for one.
inline ModelSpec read_mistral(const Family& family, const JsonFields& config) {
  Transformer model(family, config, {.kv_heads = 8, .max_positions = 131072});
  model.read_sliding_window(4096);
  model.read_layer_types();
  return model.build();
}

inline QueryGrowth read_mistral_query_growth(const JsonFields& config) {
  const JsonFields rope = config.required(
      &JsonFields::object, config.is_active("rope_scaling") ? "rope_scaling" : "rope_parameters");
  return {.beta = rope.required(&JsonFields::number, "llama_4_scaling_beta"),
          .period = rope.required(&JsonFields::count, "original_max_position_embeddings")};
}

inline ModelSpec read_ministral3(const Family& family, const JsonFields& config) {
  Transformer model(family, config,
                    {.kv_heads = 8, .head_size = 128, .max_positions = 262144, .norm_epsilon = 1e-5});
  model.read_sliding_window(std::nullopt);
  model.attention.query_growth = read_mistral_query_growth(config);
  return model.build();
}

inline ModelSpec read_mistral4(const Family& family, const JsonFields& config) {
  Transformer model(family, config, {.head_size = 128, .max_positions = 1048576, .grouped_query = false});
  ExpertsConfig& experts = read_deepseek_experts(model, config, {.count = 128, .top_k = 4, .width = 2048});
  experts.routing.is_sigmoid = false;
  experts.choice_bias.clear();
  LatentAttentionConfig attention =
      read_latent_attention(model, config, {.query_rank = 1024, .latent_size = 256, .own_size = 64});
  attention.query_growth = read_mistral_query_growth(config);
  return build_with_latent_attention(model, config, attention, attention.shape.key_size());
}

}  // namespace peftrun::families
