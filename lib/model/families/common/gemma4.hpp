#pragma once

#include <algorithm>
#include <array>
#include <cstdlib>

#include "model/families/common/gemma.hpp"

// What the forms of Gemma 4 share.
namespace peftrun::families {

// That of the blocks of full attention. Recent configs give it for each of them, and the published ones once.
inline AttentionShape read_gemma4_global_shape(const Transformer& model, const JsonFields& config) {
  AttentionShape shape = model.attention.shape;
  if (!config.has_key("per_layer_config")) {
    shape.head_size = config.count("global_head_dim").value_or(512);
    if (model.read_flag("attention_k_eq_v", false))
      shape.kv_heads = config.count("num_global_key_value_heads").value_or(shape.kv_heads);
    return shape;
  }
  const std::optional<JsonFields> by_layer = config.object("per_layer_config");
  if (!by_layer || by_layer->keys().empty()) return shape;
  const std::vector<std::string> layers = by_layer->keys();
  const JsonFields first = by_layer->required(&JsonFields::object, layers.front());
  const auto is_like_the_first = [&](const std::string& key) {
    const int64_t layer = std::strtoll(key.c_str(), nullptr, 10);
    return layer >= 0 && layer < model.spec.layers && !model.is_sliding[layer] &&
           by_layer->show(key) == by_layer->show(layers.front());
  };
  const auto is_size = [](const std::string& key) {
    return key == "head_dim" || key == "num_key_value_heads";
  };
  if (std::ssize(layers) != std::ranges::count(model.is_sliding, false) ||
      !std::ranges::all_of(layers, is_like_the_first) || !std::ranges::all_of(first.keys(), is_size)) {
    throw config.error("per_layer_config",
                       "is not supported as it is; it may give one head_dim and num_key_value_heads to all "
                       "blocks of full attention");
  }
  shape.head_size = first.count("head_dim").value_or(shape.head_size);
  shape.kv_heads = first.count("num_key_value_heads").value_or(shape.kv_heads);
  return shape;
}

// From `first_borrower` on, a block uses the keys and values of the last one of its kind before that.
struct Gemma4KeySharing {
  int64_t first_borrower = 0;
  std::array<std::optional<BorrowedKeys>, 2> lenders;  // For full attention, and for the window.

  Gemma4KeySharing(const Transformer& model, const JsonFields& config)
      : first_borrower(model.spec.layers - config.size("num_kv_shared_layers").value_or(0)) {
    for (int64_t layer = 0; layer < first_borrower; ++layer)
      lender(model, layer) = BorrowedKeys{.layer = layer};
    std::array<bool, 2> is_needed{};
    for (int64_t layer = std::max<int64_t>(first_borrower, 0); layer < model.spec.layers; ++layer) {
      is_needed.at(model.is_sliding[layer] ? 1 : 0) = true;
      if (!lender(model, layer))
        throw config.error(
            "num_kv_shared_layers",
            fmt::format("leaves no block from which block {} could take its keys; lower it", layer));
    }
    for (size_t kind = 0; kind < lenders.size(); ++kind) {
      if (!is_needed.at(kind)) lenders.at(kind).reset();
    }
    size_t slot = model.spec.layer_embedding ? 1 : 0;
    for (int64_t layer = 0; layer < first_borrower; ++layer) {
      if (lends(model, layer)) lender(model, layer)->slot = slot++;
    }
  }

  std::optional<BorrowedKeys>& lender(const Transformer& model, int64_t layer) {
    return lenders.at(model.is_sliding[layer] ? 1 : 0);
  }
  bool lends(const Transformer& model, int64_t layer) {
    return lender(model, layer) && lender(model, layer)->layer == layer;
  }
};

inline Transformer begin_gemma4(const Family& family, const JsonFields& config, int64_t max_positions,
                                int64_t window) {
  Transformer model(family, config,
                    {.vocabulary = 262144,
                     .kv_heads = 4,
                     .head_size = 256,
                     .max_positions = max_positions,
                     .activation = "gelu_pytorch_tanh",
                     .tied_head = true},
                    {.activation = "hidden_activation"});
  model.layout = gemma_layout();
  model.layout.output_scale = "layer_scalar";
  model.spec.embedding_scale = std::sqrt(real(model.spec.hidden));
  model.spec.logit_cap = read_softcap(config, "final_logit_softcapping", std::nullopt);
  model.attention.qk_norm = QkNorm::kEachHead;
  model.attention.norms_values = true;
  model.attention.rule.scale = 1;
  model.read_attention_bias(false);
  model.read_sliding_window(window);
  model.set_full_attention_period(6);
  model.read_layer_types();
  model.is_sliding.back() = false;  // As transformers forces.
  return model;
}

inline ModelSpec finish_gemma4(Transformer model, const JsonFields& config) {
  const AttentionShape local = model.attention.shape;
  model.attention.shape = read_gemma4_global_shape(model, config);
  check_attention_shape(config, model.attention.shape);
  model.rope = {.theta = 1e6, .local_theta = 1e4, .local_head_size = local.head_size, .needs_settings = true};
  Gemma4KeySharing sharing(model, config);
  for (int64_t layer = sharing.first_borrower; layer < model.spec.layers; ++layer) {
    for (const char* name : {"k_proj", "v_proj", "k_norm"})
      model.spec.unused_paths.push_back(
          fmt::format("{}layers.{}.self_attn.{}", model.spec.family->names.prefix, layer, name));
  }
  const bool keys_are_values = model.read_flag("attention_k_eq_v", false);
  const bool doubles_mlp = model.read_flag("use_double_wide_mlp", false);
  return model.build([&](int64_t layer, LayerConfig& own) {
    if (model.is_sliding[layer]) own.attention.shape = local;
    own.attention.values_from_keys = keys_are_values && !model.is_sliding[layer];
    own.attention.lends_keys = sharing.lends(model, layer);
    if (layer < sharing.first_borrower) return;
    own.attention.borrowed_keys = sharing.lender(model, layer);
    if (doubles_mlp) own.mlp.width *= 2;
  });
}

inline ModelSpec read_gemma4(const Family& family, const JsonFields& config) {
  Transformer model = begin_gemma4(family, config, 131072, 512);
  ModelSpec& spec = model.spec;
  const std::string width_key = "hidden_size_per_layer_input";
  if (!config.has_key(width_key) || config.is_active(width_key)) {
    spec.layer_embedding = {.tokens = config.count("vocab_size_per_layer_input").value_or(262144),
                            .width = config.count(width_key).value_or(256)};
    if (spec.layer_embedding->tokens < spec.vocabulary)
      throw config.error(
          "vocab_size_per_layer_input",
          "is below vocab_size, so some tokens have no per-layer embedding; use a model in which all do");
    model.layout.per_layer_input = {spec.hidden, spec.layer_embedding->width, spec.layers,
                                    model.mlp.activation, family.names.prefix};
  }
  if (model.read_flag("enable_moe_block", false)) {
    ExpertsConfig& experts = model.read_experts("num_experts", 128, 8, "top_k_experts");
    experts.path = "experts";
    experts.expert.width = config.required(
        &JsonFields::count, spelling_in(config, "moe_intermediate_size", "expert_intermediate_size"));
    model.keeps_mlp_beside_experts = true;
    model.layout.pre_ffn_norm = {};
  }
  return finish_gemma4(std::move(model), config);
}

inline ModelSpec read_gemma4_unified(const Family& family, const JsonFields& config) {
  return finish_gemma4(begin_gemma4(family, config, 262144, 1024), config);
}

inline ModelNames gemma4_multimodal_names() {
  return {.prefix = "model.language_model.",
          .other_parts = {"vision_tower", "audio_tower", "embed_vision", "embed_audio", "vision_embedder"}};
}

}  // namespace peftrun::families
