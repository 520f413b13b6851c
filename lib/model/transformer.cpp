#include "model/transformer.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "core/strings.hpp"
#include "model/ffn/mixture_of_experts.hpp"
#include "model/ffn/mlp_with_experts.hpp"

namespace peftrun {
namespace {

int64_t read_size(const JsonFields& config, const std::string& key, std::optional<int64_t> fallback) {
  return fallback && !config.has_key(key) ? *fallback : config.required(&JsonFields::count, key);
}

Activation read_activation(const JsonFields& config, const std::string& key, const std::string& fallback) {
  const std::map<std::string, Activation> known{
      {"silu", Activation::kSilu},          {"swish", Activation::kSilu},
      {"gelu", Activation::kGelu},          {"gelu_new", Activation::kGeluTanh},
      {"gelu_fast", Activation::kGeluTanh}, {"gelu_pytorch_tanh", Activation::kGeluTanh},
      {"relu2", Activation::kReluSquared}};
  const std::string name = config.text(key).value_or(fallback);
  if (known.contains(name)) return known.at(name);
  std::vector<std::string> names;
  names.reserve(known.size());
  for (const auto& entry : known) names.push_back(entry.first);
  throw config.error(key,
                     fmt::format("is '{}', which is not supported; use a model with {}", name, join(names)));
}

AttentionShape read_attention_shape(const JsonFields& config, int64_t heads, int64_t hidden,
                                    const TransformerDefaults& defaults) {
  const AttentionShape shape{
      .heads = heads,
      .kv_heads = defaults.grouped_query
                      ? config.or_default(&JsonFields::count, "num_key_value_heads", defaults.kv_heads)
                            .value_or(heads)
                      : heads,
      .head_size =
          config.or_default(&JsonFields::count, "head_dim", defaults.head_size).value_or(hidden / heads)};
  check_attention_shape(config, shape);
  return shape;
}

}  // namespace

Transformer::Transformer(const Family& family, const JsonFields& config, const TransformerDefaults& defaults,
                         const TransformerKeys& keys)
    : spec{.family = &family,
           .vocabulary = read_size(config, "vocab_size", defaults.vocabulary),
           .hidden = read_size(config, keys.hidden, defaults.hidden),
           .layers = read_size(config, keys.layers, defaults.layers),
           .max_positions = read_size(config, keys.max_positions, defaults.max_positions),
           .norms = {.epsilon = static_cast<float>(
                         config.positive(keys.norm_epsilon).value_or(defaults.norm_epsilon))}},
      mlp{.hidden = spec.hidden,
          .width = defaults.gated_mlp ? read_size(config, keys.intermediate, defaults.intermediate)
                                      : config.count(keys.intermediate).value_or(4 * spec.hidden),
          .activation = read_activation(config, keys.activation, defaults.activation),
          .gated = defaults.gated_mlp},
      config_(config) {
  attention.hidden = spec.hidden;
  attention.shape =
      read_attention_shape(config, read_size(config, keys.heads, defaults.heads), spec.hidden, defaults);
  constexpr int64_t kMostLayers = 4096;
  if (spec.layers > kMostLayers)
    throw config.error(keys.layers, fmt::format("is {}; at most {} are supported", spec.layers, kMostLayers));
  spec.tied_head = read_flag("tie_word_embeddings", defaults.tied_head);
  attention.rule.scale = 1 / std::sqrt(static_cast<double>(attention.shape.head_size));
  is_sliding.assign(spec.layers, true);
}

bool Transformer::read_flag(const std::string& key, bool fallback) const {
  return config_.or_default(&JsonFields::flag, key, fallback).value_or(false);
}

void Transformer::read_attention_bias(bool fallback) {
  attention.qkv_bias = attention.out_bias = {read_flag("attention_bias", fallback), "attention_bias"};
}

void Transformer::read_sliding_window(std::optional<int64_t> fallback) {
  attention.rule.window = config_.or_default(&JsonFields::count, "sliding_window", fallback).value_or(0);
}

void Transformer::set_full_attention_period(int64_t period) {
  for (int64_t layer = period - 1; layer < spec.layers; layer += period) is_sliding[layer] = false;
}

void Transformer::read_layer_types() {
  const std::optional<std::vector<std::string>> types = config_.texts("layer_types");
  if (!types) return;
  const std::string local = delta_net ? "linear_attention" : "sliding_attention";
  const auto is_known = [&](const std::string& type) { return type == local || type == "full_attention"; };
  if (std::ssize(*types) != spec.layers || !std::ranges::all_of(*types, is_known)) {
    throw config_.error("layer_types",
                        fmt::format("is {}; give {} or full_attention for each of the {} blocks",
                                    config_.show("layer_types"), local, spec.layers));
  }
  for (size_t layer = 0; layer < types->size(); ++layer) is_sliding[layer] = (*types)[layer] == local;
}

std::optional<std::vector<bool>> Transformer::read_layer_flags(const std::string& key) const {
  const std::optional<std::vector<double>> numbers = config_.numbers(key);
  if (!numbers) return std::nullopt;
  if (std::ssize(*numbers) < spec.layers)
    throw config_.error(
        key, fmt::format("is {}; give a number for each of the {} blocks", config_.show(key), spec.layers));
  return std::vector<bool>(numbers->begin(), numbers->end());
}

ExpertsConfig& Transformer::read_experts(const std::string& count_key, int64_t default_count,
                                         int64_t default_top_k, const std::string& top_k_key) {
  constexpr int64_t kMostExperts = 65536;
  const int64_t count = read_size(config_, count_key, default_count);
  const int64_t top_k = read_size(config_, top_k_key, default_top_k);
  if (count * spec.layers > kMostExperts) {
    throw config_.error(count_key, fmt::format("is {}; at most {} in all blocks together are supported",
                                               count, kMostExperts));
  }
  if (top_k > count)
    throw config_.error(top_k_key, fmt::format("is {}; make it at most the {} experts", top_k, count));
  experts = {.count = count, .top_k = top_k, .expert = mlp};
  experts->expert.in = {"gate_proj", "up_proj"};
  experts->expert.out = "down_proj";
  return *experts;
}

ModelSpec Transformer::build(const std::function<void(int64_t, LayerConfig&)>& adjust) const {
  ModelSpec model = spec;
  if (spec.family->names.positions.empty())
    model.ropes = read_ropes(config_, rope, attention.shape.head_size, spec.max_positions);
  for (int64_t layer = 0; layer < spec.layers; ++layer) {
    LayerConfig own{attention, mlp};
    if (!is_sliding[layer]) own.attention.rule.window = 0;
    if (!model.ropes.empty()) own.attention.rope = is_sliding[layer] && model.ropes.size() > 1 ? 1 : 0;
    if (adjust) adjust(layer, own);
    if (rotates_adjacent_pairs && own.attention.rope)
      own.attention.adjacent_pairs = std::ssize(model.ropes[*own.attention.rope].frequencies);
    const bool has_experts = experts && !dense_layers.contains(layer);
    if (has_experts) {
      model.experts = experts->count;
      model.experts_per_token = experts->top_k;
    }
    model.add_block(
        layout,
        [&](BlockParameters& parameters) -> std::shared_ptr<const Mixer> {
          if (delta_net && is_sliding[layer]) return std::make_shared<GatedDeltaNet>(parameters, *delta_net);
          return std::make_shared<Attention>(parameters, own.attention);
        },
        [&](BlockParameters& parameters) -> std::shared_ptr<const FeedForward> {
          if (!has_experts) return std::make_shared<Mlp>(parameters, own.mlp);
          if (keeps_mlp_beside_experts)
            return std::make_shared<MlpWithExperts>(parameters, own.mlp, *experts);
          return std::make_shared<MixtureOfExperts>(parameters, *experts);
        });
  }
  return model;
}

void check_attention_shape(const JsonFields& config, const AttentionShape& shape) {
  if (shape.heads % shape.kv_heads != 0)
    throw config.error("num_key_value_heads",
                       fmt::format("is {}; make it divide the {} heads", shape.kv_heads, shape.heads));
  constexpr int64_t kLargestHead = 4096;
  if (shape.head_size < 2 || shape.head_size > kLargestHead || shape.head_size % 2 != 0) {
    throw config.error("head_dim", fmt::format("comes to {}; make it even, and from 2 to {}", shape.head_size,
                                               kLargestHead));
  }
}

std::string spelling_in(const JsonFields& config, const std::string& usual, const std::string& other) {
  return !config.has_key(usual) && config.has(other) ? other : usual;
}

}  // namespace peftrun
