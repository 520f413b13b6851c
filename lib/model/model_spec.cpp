#include "model/model_spec.hpp"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/console/log.hpp"
#include "core/strings.hpp"
#include "model/bitsandbytes.hpp"

namespace peftrun {
namespace {

void refuse_unimplemented(const JsonFields& config) {
  for (const char* key : {"rope_interleaved", "add_cross_attention", "use_bidirectional_attention"}) {
    if (config.is_active(key))
      throw config.error(key,
                         "is set, which is not supported; use a causal decoder, as transformers converts it");
  }
  std::vector<std::string> noise;
  for (const char* key : {"attention_dropout", "hidden_dropout", "attn_pdrop", "embd_pdrop", "resid_pdrop",
                          "router_jitter_noise"}) {
    if (config.is_active(key)) noise.push_back(fmt::format("{} of {}", key, config.show(key)));
  }
  if (!noise.empty())
    log::info("the base model's {} is off; only adapter.dropout applies", join(noise, " and "));
}

Activation read_activation(const FamilyConfig& config) {
  const std::map<std::string, Activation> known{
      {"silu", Activation::kSilu},          {"swish", Activation::kSilu},
      {"gelu", Activation::kGelu},          {"gelu_new", Activation::kGeluTanh},
      {"gelu_fast", Activation::kGeluTanh}, {"gelu_pytorch_tanh", Activation::kGeluTanh}};
  const std::string key = config.key("hidden_act");
  const std::string name = FamilyConfig::has_setting(config.family, key)
                               ? config.fields.required(&JsonFields::text, key)
                               : config.fields.text(key).value_or("silu");
  if (known.contains(name)) return known.at(name);
  std::vector<std::string> names;
  names.reserve(known.size());
  for (const auto& entry : known) names.push_back(entry.first);
  throw config.fields.error(
      key, fmt::format("is '{}', which is not supported; use a model with {}", name, join(names)));
}

AttentionShape read_attention(const FamilyConfig& config, int64_t hidden) {
  const JsonFields& fields = config.fields;
  const int64_t heads = fields.required(&JsonFields::count, config.key("num_attention_heads"));
  const AttentionShape shape{
      .heads = heads,
      .kv_heads = config.family.qkv_by_head ? heads : fields.count("num_key_value_heads").value_or(heads),
      .head_size = fields.count("head_dim").value_or(hidden / heads)};
  if (heads % shape.kv_heads != 0) {
    throw fields.error("num_key_value_heads",
                       fmt::format("is {}; make it divide the {} heads", shape.kv_heads, heads));
  }
  constexpr int64_t kLargestHead = 4096;
  if (shape.head_size < 2 || shape.head_size > kLargestHead || shape.head_size % 2 != 0) {
    throw fields.error("head_dim", fmt::format("comes to {}; make it even, and from 2 to {}", shape.head_size,
                                               kLargestHead));
  }
  return shape;
}

ExpertsShape read_experts(const FamilyConfig& config, const ModelSpec& spec) {
  const std::optional<int64_t> count = config.feature(&JsonFields::count, "num_local_experts");
  if (!count) return {};
  const ExpertsShape shape{
      .count = *count,
      .per_token = config.fields.required(&JsonFields::count, "num_experts_per_tok"),
      .width = config.feature(&JsonFields::count, "moe_intermediate_size").value_or(spec.intermediate),
      .normalizes = config.feature(&JsonFields::flag, "norm_topk_prob").value_or(true)};
  constexpr int64_t kMostExperts = 65536;
  if (shape.count * spec.layers > kMostExperts)
    throw config.fields.error(
        config.key("num_local_experts"),
        fmt::format("is {}; at most {} in all blocks together are supported", shape.count, kMostExperts));
  if (shape.per_token > shape.count)
    throw config.fields.error("num_experts_per_tok", fmt::format("is {}; make it at most the {} experts",
                                                                 shape.per_token, shape.count));
  return shape;
}

// Which blocks are of the kind that has a window, if the model has one at all.
std::vector<bool> read_sliding_blocks(const FamilyConfig& config, int64_t layers) {
  std::vector<bool> sliding;
  if (const auto types = config.feature(&JsonFields::texts, "layer_types")) {
    const auto is_known = [](const std::string& type) {
      return type == "sliding_attention" || type == "full_attention";
    };
    if (std::ssize(*types) != layers || !std::ranges::all_of(*types, is_known)) {
      throw config.fields.error(
          "layer_types",
          fmt::format("is {}; give sliding_attention or full_attention for each of the {} blocks",
                      config.fields.show("layer_types"), layers));
    }
    for (const std::string& type : *types) sliding.push_back(type == "sliding_attention");
    return sliding;
  }
  const double first = config.feature(&JsonFields::number, "max_window_layers").value_or(0);
  const std::optional<int64_t> period = config.feature(&JsonFields::count, "sliding_window_pattern");
  for (int64_t layer = 0; layer < layers; ++layer)
    sliding.push_back(static_cast<double>(layer) >= first && (!period || (layer + 1) % *period != 0));
  return sliding;
}

std::vector<BlockSpec> read_blocks(const FamilyConfig& config, const ModelSpec& spec) {
  const bool has_window = config.feature(&JsonFields::flag, "use_sliding_window").value_or(true);
  const int64_t window = has_window ? config.feature(&JsonFields::count, "sliding_window").value_or(0) : 0;
  const std::vector<bool> sliding = read_sliding_blocks(config, spec.layers);
  const double scalar = config.feature(&JsonFields::positive, "query_pre_attn_scalar")
                            .value_or(static_cast<double>(spec.attention.head_size));
  const double scale =
      config.feature(&JsonFields::flag, "scale_attn_weights").value_or(true) ? 1 / std::sqrt(scalar) : 1;
  const bool scales_by_depth =
      config.feature(&JsonFields::flag, "scale_attn_by_inverse_layer_idx").value_or(false);
  const auto cap =
      static_cast<float>(config.feature(&JsonFields::positive, "attn_logit_softcapping").value_or(0));
  const int64_t sparse_step = config.feature(&JsonFields::count, "decoder_sparse_step").value_or(1);
  const auto dense = config.feature(&JsonFields::numbers, "mlp_only_layers").value_or(std::vector<double>());

  std::vector<BlockSpec> blocks(spec.layers);
  for (int64_t layer = 0; layer < spec.layers; ++layer) {
    const auto number = static_cast<double>(layer);
    blocks[layer] = {
        .attention = {scales_by_depth ? scale / (number + 1) : scale, sliding[layer] ? window : 0, cap},
        .rope = sliding[layer] && spec.ropes.size() > 1 ? 1U : 0U,
        .has_experts = spec.experts.count > 0 && (layer + 1) % sparse_step == 0 &&
                       std::ranges::count(dense, number) == 0};
  }
  return blocks;
}

}  // namespace

ModelSpec read_model_spec(const std::filesystem::path& folder) {
  const JsonFields whole = JsonFields::read(folder / "config.json");
  const FamilyConfig config = FamilyConfig::of(whole);
  const Family& family = config.family;
  const JsonFields& fields = config.fields;
  refuse_unimplemented(fields);

  const auto size = [&](const char* name) { return fields.required(&JsonFields::count, config.key(name)); };
  const int64_t hidden = size("hidden_size");
  ModelSpec spec{
      .family = &family,
      .vocabulary = size("vocab_size"),
      .hidden = hidden,
      .intermediate = family.gated_mlp ? size("intermediate_size")
                                       : fields.count(config.key("intermediate_size")).value_or(4 * hidden),
      .layers = size("num_hidden_layers"),
      .max_positions = size("max_position_embeddings"),
      .attention = read_attention(config, hidden),
      .activation = read_activation(config),
      .norm_epsilon = static_cast<float>(fields.positive(config.key("rms_norm_eps")).value_or(1e-6)),
      .logit_cap =
          static_cast<float>(config.feature(&JsonFields::positive, "final_logit_softcapping").value_or(0)),
      .parallel_residual = config.feature(&JsonFields::flag, "use_parallel_residual").value_or(false),
      .attention_bias = config.feature(&JsonFields::flag, "attention_bias").value_or(family.all_biases),
      .mlp_bias = config.feature(&JsonFields::flag, "mlp_bias").value_or(family.all_biases),
      .tied_head =
          whole.flag("tie_word_embeddings").value_or(fields.flag("tie_word_embeddings").value_or(false)),
      .quantized = read_quantization(whole)};
  constexpr int64_t kMostLayers = 4096;
  if (spec.layers > kMostLayers) {
    throw fields.error(config.key("num_hidden_layers"),
                       fmt::format("is {}; at most {} are supported", spec.layers, kMostLayers));
  }
  if (family.names.positions.empty())
    spec.ropes = read_ropes(config, spec.attention.head_size, spec.max_positions);
  spec.experts = read_experts(config, spec);
  spec.blocks = read_blocks(config, spec);
  if (std::ranges::none_of(spec.blocks, &BlockSpec::has_experts)) spec.experts = {};
  return spec;
}

void update_config(Json& config, const ModelSpec& merged) {
  const Family& family = *merged.family;
  config.erase("quantization_config");
  config["tie_word_embeddings"] = merged.tied_head;
  Json& decoder = family.config_section.empty() ? config : config[family.config_section];
  decoder.update({{"vocab_size", merged.vocabulary}, {"tie_word_embeddings", merged.tied_head}});
  if (FamilyConfig::has_setting(family, "attention_bias")) decoder["attention_bias"] = merged.attention_bias;
  if (FamilyConfig::has_setting(family, "mlp_bias")) decoder["mlp_bias"] = merged.mlp_bias;
}

}  // namespace peftrun
