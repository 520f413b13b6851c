#include "model/model_spec.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/console/log.hpp"
#include "core/strings.hpp"

namespace peftrun {
namespace {

const Family& find_family(const JsonFields& config) {
  const std::string type = config.required(&JsonFields::text, "model_type");
  const auto family = std::ranges::find(all_families(), type, &Family::model_type);
  if (family != all_families().end()) return *family;
  std::vector<std::string> known;
  for (const Family& other : all_families()) known.emplace_back(other.model_type);
  // A maker's types start alike.
  const std::string lower = lower_case(type);
  const auto is_unlike = [&](const std::string& name) { return !name.starts_with(lower.substr(0, 3)); };
  if (!std::ranges::all_of(known, is_unlike)) std::erase_if(known, is_unlike);
  throw config.error("model_type",
                     fmt::format("is '{}', which is not supported; the nearest supported type is '{}'. "
                                 "docs/models.md lists them all, and docs/extending.md shows how to add one",
                                 type, nearest_name(lower, known)));
}

void refuse_unimplemented(const JsonFields& config) {
  for (const char* key : {"rope_interleaved", "add_cross_attention", "use_bidirectional_attention"}) {
    const bool is_for_images = config.is_text(key) && config.text(key) == "vision";
    if (config.is_active(key) && !is_for_images)
      throw config.error(key,
                         "is set, which is not supported; use a causal decoder, as transformers converts it");
  }
  std::vector<std::string> noise;
  for (const char* key : {"attention_dropout", "hidden_dropout", "attn_pdrop", "embd_pdrop", "resid_pdrop",
                          "residual_dropout", "router_jitter_noise"}) {
    if (config.is_active(key)) noise.push_back(fmt::format("{} of {}", key, config.show(key)));
  }
  if (!noise.empty())
    log::info("the base model's {} is off; only adapter.dropout applies", join(noise, " and "));
}

}  // namespace

void ModelSpec::add_block(const BlockLayout& layout, const Block::Make<Mixer>& make_mixer,
                          const Block::Make<FeedForward>& make_ffn) {
  const int64_t layer = std::ssize(blocks);
  BlockParameters parameters(fmt::format("{}{}.{}", family->names.prefix, family->names.blocks, layer), layer,
                             norms);
  blocks.push_back(std::make_shared<Block>(std::move(parameters), hidden, layout, make_mixer, make_ffn));
}

ModelSpec read_model_spec(const std::filesystem::path& folder) {
  const JsonFields whole = JsonFields::read(folder / "config.json");
  const Family& family = find_family(whole);
  const JsonFields decoder = family.config_section.empty()
                                 ? whole
                                 : whole.required(&JsonFields::object, std::string(family.config_section));
  refuse_unimplemented(decoder);
  ModelSpec spec = family.read(family, decoder);
  if (!whole.has("tie_embedding"))  // LFM2's key, which wins.
    spec.tied_head = whole.flag("tie_word_embeddings").value_or(spec.tied_head);
  spec.quantized = read_stored_format(whole, folder);
  return spec;
}

Modules all_modules(const ModelSpec& spec) {
  Modules modules{Module::embedding(spec)};
  if (const std::optional<Module> positions = Module::positions(spec)) modules.push_back(*positions);
  if (const std::optional<Module> table = Module::layer_embedding(spec)) modules.push_back(*table);
  for (const NgramTable& table : spec.ngram_tables)
    std::ranges::move(table.shard_modules(spec.layers), std::back_inserter(modules));
  for (const auto& block : spec.blocks) std::ranges::move(block->modules(), std::back_inserter(modules));
  if (spec.has_final_norm()) modules.push_back(Module::final_norm(spec));
  modules.push_back(Module::head(spec));
  return modules;
}

void enable_bias(ModelSpec& spec, const Module& module) {
  ensure(module.can_have_bias(), "a bias has a place in the model");
  if (module.has_bias) return;
  const auto lacks_it = [&](const Modules& group) {
    return group.front().bias_key == module.bias_key && !group.front().has_bias;
  };
  for (std::shared_ptr<const Block>& block : spec.blocks) {
    if (std::ranges::any_of(block->parameters().groups(), lacks_it))
      block = std::make_shared<Block>(block->with_bias(module.bias_key));
  }
}

void update_config(Json& config, const ModelSpec& merged) {
  const Family& family = *merged.family;
  config.erase("quantization_config");
  config["tie_word_embeddings"] = merged.tied_head;
  Json& decoder = family.config_section.empty() ? config : config[family.config_section];
  decoder.update({{"vocab_size", merged.vocabulary}, {"tie_word_embeddings", merged.tied_head}});
  if (decoder.contains("tie_embedding")) decoder["tie_embedding"] = merged.tied_head;
  for (const Module& module : all_modules(merged)) {
    if (!module.bias_key.empty()) decoder[module.bias_key] = module.has_bias;
  }
}

}  // namespace peftrun
