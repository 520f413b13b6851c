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

void Transformer::read_layer_types(const std::string& local) {
  const auto types = read_layer_names("layer_types", {local, "full_attention"});
  for (int64_t layer = 0; types && layer < spec.layers; ++layer) is_sliding[layer] = (*types)[layer] == local;
}

void Transformer::read_mlp_layer_types() {
  const auto types = read_layer_names("mlp_layer_types", {"dense", "sparse"});
  if (!types) return;
  dense_layers.clear();
  for (int64_t layer = 0; layer < spec.layers; ++layer) {
    if ((*types)[layer] == "dense") dense_layers.insert(layer);
  }
}

std::optional<std::vector<std::string>> Transformer::read_layer_names(
    const std::string& key, const std::vector<std::string>& known) const {
  std::optional<std::vector<std::string>> names = config_.texts(key);
  const auto is_known = [&](const std::string& name) { return std::ranges::count(known, name) > 0; };
  if (names && (std::ssize(*names) != spec.layers || !std::ranges::all_of(*names, is_known))) {
    throw config_.error(key, fmt::format("is {}; give {} for each of the {} blocks", config_.show(key),
                                         join(known, " or "), spec.layers));
  }
  return names;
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
  experts = {.count = count, .routing = {.top_k = top_k}, .expert = mlp};
  experts->expert.in = {"gate_proj", "up_proj"};
  experts->expert.out = "down_proj";
  return *experts;
}

void Transformer::read_expert_groups(int64_t default_groups, int64_t default_chosen) {
  RoutingRule& rule = experts.value().routing;
  const std::string groups_key = spelling_in(config_, "n_group", "num_expert_group");
  rule.groups = config_.or_default(&JsonFields::count, groups_key, default_groups).value_or(1);
  rule.chosen_groups =
      config_.or_default(&JsonFields::count, "topk_group", default_chosen).value_or(rule.groups);
  const int64_t size = experts->count / rule.groups;
  if (experts->count % rule.groups != 0 || (size < 2 && rule.groups > 1))
    throw config_.error(
        groups_key, fmt::format("is {}; make it divide the {} experts into groups of at least 2", rule.groups,
                                experts->count));
  if (rule.chosen_groups > rule.groups || rule.chosen_groups * size < rule.top_k)
    throw config_.error("topk_group",
                        fmt::format("is {}; make it at most the {} groups, and enough for {} experts",
                                    rule.chosen_groups, rule.groups, rule.top_k));
}

MlpConfig Transformer::mlp_under(const std::string& path, int64_t width) const {
  MlpConfig other = mlp;
  other.width = width;
  other.in = {path + ".gate_proj", path + ".up_proj"};
  other.out = path + ".down_proj";
  return other;
}

ModelSpec Transformer::build(const std::function<void(int64_t, LayerConfig&)>& adjust) const {
  ModelSpec model = spec;
  if (spec.family->names.positions.empty())
    model.ropes = read_ropes(config_, rope, attention.shape.head_size, spec.max_positions);
  for (int64_t layer = 0; layer < spec.layers; ++layer) {
    LayerConfig own{attention, mlp, layout};
    if (!is_sliding[layer]) own.attention.rule.window = 0;
    if (!model.ropes.empty()) own.attention.rope = is_sliding[layer] && model.ropes.size() > 1 ? 1 : 0;
    own.mixer = [&](BlockParameters& parameters) -> std::shared_ptr<const Mixer> {
      if (local_mixer && is_sliding[layer]) return local_mixer(parameters);
      return std::make_shared<Attention>(parameters, own.attention);
    };
    own.ffn = [&](BlockParameters& parameters) -> std::shared_ptr<const FeedForward> {
      if (!experts || dense_layers.contains(layer)) return std::make_shared<Mlp>(parameters, own.mlp);
      model.experts = experts->count;
      model.experts_per_token = experts->routing.top_k;
      if (keeps_mlp_beside_experts) return std::make_shared<MlpWithExperts>(parameters, own.mlp, *experts);
      return std::make_shared<MixtureOfExperts>(parameters, *experts);
    };
    if (adjust) adjust(layer, own);
    if (rotates_adjacent_pairs && own.attention.rope)
      own.attention.adjacent_pairs = std::ssize(model.ropes[*own.attention.rope].frequencies);
    model.add_block(own.layout, own.mixer, own.ffn);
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

int64_t read_at_most(const JsonFields& config, const std::string& key, int64_t fallback, int64_t most) {
  const int64_t value = config.count(key).value_or(fallback);
  if (value > most) throw config.error(key, fmt::format("is {}; at most {} is supported", value, most));
  return value;
}

std::string spelling_in(const JsonFields& config, const std::string& usual, const std::string& other) {
  return !config.has_key(usual) && config.has(other) ? other : usual;
}

}  // namespace peftrun
