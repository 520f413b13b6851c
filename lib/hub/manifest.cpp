#include "hub/manifest.hpp"

#include <algorithm>
#include <iterator>
#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/json_fields.hpp"
#include "hub/names.hpp"

namespace peftrun::hub {
namespace {

constexpr const char* kModelConfig = "config.json";
constexpr const char* kModelWeights = "model.safetensors";
constexpr const char* kAdapterConfig = "adapter_config.json";
constexpr const char* kAdapterWeights = "adapter_model.safetensors";
constexpr const char* kTokenizer = "tokenizer.json";
constexpr const char* kTekken = "tekken.json";

std::vector<std::string> with_tokenizer_companions(std::vector<std::string> files) {
  files.insert(files.end(), {"tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
                             "vocab.json", "merges.txt", "tokenizer.model", "chat_template.jinja"});
  return files;
}

Manifest tokenizer_manifest(const std::function<bool(const std::string&)>& present) {
  Manifest manifest{{kTokenizer}, with_tokenizer_companions({kModelConfig})};
  // A multimodal model may have given its template to its processor alone.
  if (!present("chat_template.jinja"))
    manifest.optional.insert(manifest.optional.end(), {"chat_template.json", "processor_config.json"});
  if (!present(kTekken)) return manifest;
  manifest.optional.emplace_back(kTekken);
  if (!present(kTokenizer)) std::swap(manifest.required.back(), manifest.optional.back());
  return manifest;
}

// Requires the first of `choices` that is present, or else the very first. Those that a torch file stands in
// for become optional: the cache then records their absence, and until it does the hub is asked for them.
Manifest with_weights(Manifest manifest, const std::vector<std::string>& choices,
                      const std::function<bool(const std::string&)>& present) {
  auto chosen = std::ranges::find_if(choices, present);
  if (chosen == choices.end()) chosen = choices.begin();
  manifest.required.push_back(*chosen);
  manifest.sharded = chosen->ends_with(".index.json");
  const auto is_safetensors = [](const std::string& file) {
    return file.find(".safetensors") != std::string::npos;
  };
  if (!is_safetensors(*chosen))
    std::ranges::copy_if(choices, std::back_inserter(manifest.optional), is_safetensors);
  return manifest;
}

}  // namespace

Manifest manifest_of(Content content, const std::function<bool(const std::string&)>& present) {
  if (content == Content::kConfig) return {{kModelConfig}};
  if (content == Content::kTokenizer) return tokenizer_manifest(present);
  if (content == Content::kTekken) return {{kTekken}, {kModelConfig}};
  if (content == Content::kGeneration) return {{kModelConfig}, {"generation_config.json"}};
  if (content == Content::kProcessor)
    return {{kModelConfig}, {kProcessorFiles.begin(), kProcessorFiles.end()}};
  if (content == Content::kAdapter) {
    Manifest manifest{{kAdapterConfig}, with_tokenizer_companions({"peftrun.json", kTokenizer})};
    if (present(kTekken)) manifest.optional.emplace_back(kTekken);
    return with_weights(std::move(manifest), {kAdapterWeights, "adapter_model.bin"}, present);
  }
  return with_weights(
      {{kModelConfig}, {"generation_config.json"}},
      {kModelWeights, "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json"},
      present);
}

std::vector<std::string> listed_extras(Content content, const std::set<std::string>& files) {
  constexpr std::string_view kFolder = "additional_chat_templates/";
  constexpr const char* kQuantization = "hf_quant_config.json";
  if ((content == Content::kConfig || content == Content::kModel) && files.contains(kQuantization))
    return {kQuantization};
  std::vector<std::string> templates;
  if (content != Content::kTokenizer && content != Content::kAdapter) return templates;
  std::ranges::copy_if(files, std::back_inserter(templates), [&](const std::string& file) {
    return file.starts_with(kFolder) && file.ends_with(".jinja") &&
           file.find('/', kFolder.size()) == std::string::npos;
  });
  return templates;
}

std::vector<std::string> shards_named_by(const std::filesystem::path& index) {
  const JsonFields weight_map = JsonFields::read(index)["weight_map"];
  if (!weight_map.json().is_object() || weight_map.json().empty()) {
    throw InputError("{}: it has no weight_map that names the weight files; choose another revision",
                     index.string());
  }
  std::set<std::string> shards;
  for (const auto& [tensor, file] : weight_map.json().items()) {
    if (!file.is_string() || !is_inner_path(file.get<std::string>())) {
      throw InputError(
          "{}: tensor '{}' is in {}, which is no file inside the repository; choose another revision",
          index.string(), tensor, file.dump());
    }
    shards.insert(file.get<std::string>());
  }
  return {shards.begin(), shards.end()};
}

std::string explain_missing(const std::string& missing, const std::set<std::string>& files) {
  const auto has_suffix = [&](std::string_view suffix) {
    return std::ranges::any_of(files, [&](const std::string& file) { return file.ends_with(suffix); });
  };
  const bool wants_model = missing == kModelConfig || missing == kModelWeights;
  if (wants_model && files.contains(kAdapterConfig)) {
    return "it holds an adapter, not a model; give the adapter's base model";
  }
  if (wants_model && has_suffix(".gguf") && !has_suffix(".safetensors")) {
    return "it has GGUF files but no safetensors weights; give the model that they were made from";
  }
  if (missing == kAdapterWeights &&
      (files.contains("adapters.safetensors") || files.contains("adapters.npz"))) {
    return "it is an adapter in MLX's format, and peftrun reads PEFT's; merge it with `mlx_lm.fuse`, and "
           "give the result as the model";
  }
  if (missing == kModelWeights || missing == kAdapterWeights) {
    return fmt::format(
        "it has no weights ({} or {}); give a revision that has them, or convert it with save_pretrained and "
        "give that folder",
        missing, missing == kModelWeights ? "pytorch_model.bin, or an index of either" : "adapter_model.bin");
  }
  if (missing == kTokenizer) {
    return "it has no tokenizer.json; save its tokenizer with transformers' save_pretrained and give that "
           "folder";
  }
  if (missing == kTekken)
    return "it has no tekken.json; set tokenizer.path to a model that has one, or tokenizer.tekken=false";
  if (missing == kAdapterConfig) return "it has no adapter_config.json; give a PEFT adapter";
  if (missing == kModelConfig) return "it has no config.json; give a model in the transformers format";
  return fmt::format("its index names {}, which it lacks; choose another revision", missing);
}

}  // namespace peftrun::hub
