#pragma once

#include <algorithm>

#include "model/transformer.hpp"

namespace peftrun::families {

inline void read_llama4_ffns(Transformer& model, const JsonFields& config) {
  const int64_t step = config.size("interleave_moe_layer_step").value_or(1);
  const std::optional<std::vector<double>> sparse = config.numbers("moe_layers");
  for (int64_t layer = 0; layer < model.spec.layers; ++layer) {
    if (sparse ? std::ranges::count(*sparse, real(layer)) == 0 : step == 0 || (layer + 1) % step != 0)
      model.dense_layers.insert(layer);
  }
  if (std::ssize(model.dense_layers) < model.spec.layers) {
    ExpertsConfig& experts = model.read_experts("num_local_experts", 16, 1);
    experts.routing.is_sigmoid = experts.weighs_inputs = true;
    experts.routing.normalizes = false;
    experts.path = "feed_forward.experts";
    experts.router = "feed_forward.router";
    experts.shared = model.mlp_under("feed_forward.shared_expert", experts.expert.width);
  }
  model.mlp = model.mlp_under("feed_forward", config.count("intermediate_size_mlp").value_or(16384));
}

inline ModelSpec read_llama4(const Family& family, const JsonFields& config) {
  Transformer model(family, config,
                    {.kv_heads = 8, .head_size = 128, .max_positions = 131072, .norm_epsilon = 1e-5});
  model.read_attention_bias(false);
  model.rope.theta = 5e5;
  model.rotates_adjacent_pairs = true;
  model.set_full_attention_period(config.count("no_rope_layer_interval").value_or(4));
  // Despite its name, the list has 1 where a block rotates.
  if (config.is_active("no_rope_layers")) model.is_sliding = model.read_layer_flags("no_rope_layers").value();
  const std::vector<bool> rotates = model.is_sliding;
  model.attention.rule.window =
      config.or_default(&JsonFields::count, "attention_chunk_size", 8192).value_or(0);
  model.read_layer_types("chunked_attention");
  read_llama4_ffns(model, config);

  const bool norms_heads = model.read_flag("use_qk_norm", true);
  std::optional<QueryGrowth> growth;
  if (!config.has_key("attn_temperature_tuning") ||
      config.is_active("attn_temperature_tuning"))  // It may be a number.
    growth = {.beta = config.number("attn_scale").value_or(0.1),
              .period = config.count("floor_scale").value_or(8192),
              .offset = 1};
  ModelSpec spec = model.build([&](int64_t layer, LayerConfig& own) {
    own.attention.rule.is_chunked = own.attention.rule.window > 0;
    // transformers norms after RoPE, which keeps a head's length.
    if (rotates[layer] && norms_heads) own.attention.qk_norm = QkNorm::kWeightless;
    if (rotates[layer]) return;
    own.attention.rope.reset();
    own.attention.query_growth = growth;
  });
  if (norms_heads && spec.ropes.front().amplitude != 1)
    throw config.error(
        "use_qk_norm",
        "is not supported with a RoPE scaling that has an attention_factor; use the published scaling");
  return spec;
}

inline Family llama4_family() {
  return {.transposed_experts = true,
          .hides_transposed_experts = true,
          .expert_targets = ExpertTargets::kByParameter,
          .has_text_class = true,
          .read = read_llama4};
}

}  // namespace peftrun::families
