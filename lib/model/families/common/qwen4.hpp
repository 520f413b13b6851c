#pragma once

#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "core/units.hpp"
#include "model/families/common/qwen_hybrid.hpp"
#include "model/mixers/indexed_attention.hpp"
#include "model/residual/hyper_connection.hpp"
#include "model/residual/ngram_injection.hpp"

// Qwen4: Qwen3.5 with several residual streams and an indexer, and with experts also n-gram tables.
namespace peftrun::families {

// Without `default_heads`, config.json must have all of the indexer's keys.
inline IndexedAttentionConfig read_qwen4_indexer(const Transformer& model, const JsonFields& config,
                                                 std::optional<int64_t> default_heads) {
  const auto read = [&](const std::string& key, int64_t fallback, int64_t most) {
    return read_at_most(config, key, default_heads ? fallback : config.required(&JsonFields::count, key),
                        most);
  };
  read("indexer_kv_heads", 1, 1);
  const int64_t budget = read("indexer_budget", 2048, 1 << 30);
  const int64_t group_size = read("indexer_compress_ratio", 4, 4096);
  if (budget % group_size != 0)
    throw config.error(
        "indexer_budget",
        fmt::format("is {}; make it a multiple of indexer_compress_ratio, {}", budget, group_size));
  IndexedAttentionConfig indexer{
      .heads = read("indexer_n_heads", default_heads.value_or(0), 4096),
      .head_size = read("indexer_head_dim", 256, 4096),
      .budget = {group_size, budget / group_size},
      .rope =
          read_ropes(config, model.rope, model.attention.shape.head_size, model.spec.max_positions).front()};
  if (const int64_t rotated = 2 * std::ssize(indexer.rope.frequencies); indexer.head_size < rotated)
    throw config.error("indexer_head_dim", fmt::format("is {}; make it at least the {} features that rotate",
                                                       indexer.head_size, rotated));
  return indexer;
}

inline int64_t prime_after(int64_t number) {
  const auto is_prime = [](int64_t candidate) {
    for (int64_t divisor = 2; divisor * divisor <= candidate; ++divisor) {
      if (candidate % divisor == 0) return false;
    }
    return candidate > 1;
  };
  while (!is_prime(++number)) {
  }
  return number;
}

// Adds a table for each of ple_layer_ids, which count from 1. Returns what reads it, by layer.
inline std::map<int64_t, NgramInjectionConfig> read_ngram_tables(Transformer& model,
                                                                 const JsonFields& config) {
  constexpr size_t kMostTables = 16;
  const std::vector<double> listed = config.numbers("ple_layer_ids").value_or(std::vector<double>());
  const std::set<double> ids(listed.begin(), listed.end());
  if (ids.empty()) return {};
  ModelSpec& spec = model.spec;
  const int64_t longest = read_at_most(config, "ngram_size", 3, 16);
  const int64_t heads = (longest - 1) * read_at_most(config, "heads_per_ngram", 8, 64);
  const int64_t embedding = config.count("ple_embed_dim").value_or(spec.hidden);
  if (heads == 0) throw config.error("ngram_size", "is 1; make it at least 2");
  if (embedding % heads != 0)
    throw config.error("ple_embed_dim", fmt::format("comes to {}; make it a multiple of the {} n-gram heads",
                                                    embedding, heads));
  const JsonFields eos = config["eos_token_id"];
  NgramTable table{.width = embedding / heads,
                   .shards = read_at_most(config, "split_ngram_parts", 512, 4096),
                   .longest = longest,
                   .eos = (eos.json().is_array() ? eos.item(0) : eos).as_whole(spec.vocabulary - 1)};
  int64_t prime = config.count("ngram_vocab_size_base").value_or(20'000'000) - 1;

  std::map<int64_t, NgramInjectionConfig> injections;
  for (const double id : ids) {
    if (id < 1 || id > real(spec.layers) || id != std::floor(id) || ids.size() > kMostTables)
      throw config.error("ple_layer_ids",
                         fmt::format("is {}; give at most {} blocks, from 1 to {}",
                                     config.show("ple_layer_ids"), kMostTables, spec.layers));
    const int64_t layer = static_cast<int64_t>(id) - 1;
    injections[layer] = {spec.hidden,
                         spec.streams,
                         embedding,
                         std::ssize(spec.ngram_tables),
                         read_at_most(config, "ple_conv_kernel_size", 4, 4),
                         longest};
    table.path = fmt::format("{}layers.{}.ple.ple_embedding", spec.family->names.prefix, layer);
    table.head_rows.clear();
    while (std::ssize(table.head_rows) < heads) table.head_rows.push_back(prime = prime_after(prime));
    table.rows = round_up(table.head_offsets().back() + prime,
                          config.count("make_ngram_vocab_size_divisible_by").value_or(128));
    spec.ngram_tables.push_back(table);
  }
  return injections;
}

inline ModelSpec read_qwen4_form(const Family& family, const JsonFields& config, bool has_experts,
                                 std::optional<int64_t> default_index_heads) {
  Transformer model = read_qwen_hybrid(
      family, config,
      {.vocabulary = 248320, .hidden = 2048, .intermediate = 12288, .layers = 40, .heads = 16, .kv_heads = 2},
      {"linear_attention", "indexed_attention", "full_attention"});
  model.rope.rotary_factor = 1;
  const std::string gate = config.text("output_gate_type").value_or("silu");
  if (gate != "silu" && gate != "sigmoid")
    throw config.error("output_gate_type", fmt::format("is '{}'; use a model with silu or sigmoid", gate));
  DeltaNetConfig net = read_delta_net(config, model.spec.hidden);
  net.sigmoid_gate = gate == "sigmoid";
  model.local_mixer = make_half<GatedDeltaNet>(net);
  IndexedAttentionConfig indexed = read_qwen4_indexer(model, config, default_index_heads);

  model.spec.streams = read_at_most(config, "hc_count", 4, 64);
  const auto connection = [&](std::string name, bool joins) {
    return HyperConnection::maker({model.spec.hidden, model.spec.streams,
                                   config.count("hc_lowrank").value_or(320), std::move(name), joins});
  };
  model.layout.mixer_connection = connection("attn_hyper_connection", true);
  model.layout.ffn_connection = connection("mlp_hyper_connection", true);

  std::map<int64_t, NgramInjectionConfig> injections;
  if (has_experts) {
    read_qwen_experts(model, config,
                      {.count = 512, .top_k = 10, .width = 512, .shared_width = 512, .normalizes = true});
    model.dense_layers.clear();
    injections = read_ngram_tables(model, config);
  }
  return model.build([&](int64_t layer, LayerConfig& own) {
    indexed.attention = own.attention;
    if (!model.is_sliding[layer]) own.mixer = make_half<IndexedAttention>(indexed);
    if (injections.contains(layer))
      own.layout.residual_mixer = make_half<NgramInjection>(injections.at(layer));
    if (layer + 1 == model.spec.layers)
      own.layout.exit = connection(fmt::format("/{}hyper_connection_mixer", family.names.prefix), false);
  });
}

inline ModelSpec read_qwen4(const Family& family, const JsonFields& config) {
  return read_qwen4_form(family, config, /*has_experts=*/false, 16);
}

inline ModelSpec read_qwen4_moe(const Family& family, const JsonFields& config) {
  return read_qwen4_form(family, config, /*has_experts=*/true, 4);
}

inline ModelSpec read_qwen4_exp(const Family& family, const JsonFields& config) {
  return read_qwen4_form(family, config, /*has_experts=*/true, std::nullopt);
}

inline Family qwen4_text_family(decltype(Family::read) read) {
  Family family{.names = qwen3_5_text_names(), .has_text_class = true, .read = read};
  if (read != read_qwen4) family.expert_targets = ExpertTargets::kByParameter;
  family.names.final_norm = "";
  return family;
}

inline Family qwen4_multimodal_family(decltype(Family::read) read) {
  Family family = qwen4_text_family(read);
  family.config_section = "text_config";
  family.names = qwen_multimodal_names();
  family.names.final_norm = "";
  return family;
}

}  // namespace peftrun::families
