#include "merge/companion_files.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/files/small_file.hpp"
#include "hub/hub.hpp"
#include "merge/merged_tokenizer.hpp"

namespace peftrun {
namespace {

constexpr const char* kConfig = "config.json";
constexpr const char* kGenerationConfig = "generation_config.json";
constexpr const char* kProcessorTemplate = "chat_template.json";
constexpr const char* kEnds = "eos_token_id";

Json end_ids(const Json& config) {
  const Json ids = config.value(kEnds, Json());
  return ids.is_array() ? ids : ids.is_null() ? Json::array() : Json::array({ids});
}

// Leaves the key as it is if it has the id.
void add_end(Json& config, const Json& id, bool is_first) {
  Json ids = end_ids(config);
  if (std::ranges::count(ids, id) > 0) return;
  ids.insert(is_first ? ids.begin() : ids.end(), id);
  config[kEnds] = ids.size() == 1 ? ids.front() : ids;
}

// The tokenizer's EOS comes first. The base's own still end a text, and so does what closes an answer.
void set_end_tokens(Json& config, Json& generation, const MergedTokenizer& tokenizer) {
  if (tokenizer.bos) config["bos_token_id"] = generation["bos_token_id"] = *tokenizer.bos;
  if (tokenizer.pad) config["pad_token_id"] = generation["pad_token_id"] = *tokenizer.pad;
  if (tokenizer.eos) {
    add_end(generation, *tokenizer.eos, /*is_first=*/true);
    if (std::ranges::count(end_ids(config), Json(*tokenizer.eos)) == 0) config[kEnds] = *tokenizer.eos;
  }
  for (const int32_t id : tokenizer.answer_ends) {
    for (Json* const file : {&config, &generation}) add_end(*file, id, /*is_first=*/false);
  }
}

// A base that was saved through AutoModel names the class that has no head, which servers refuse.
void name_class_with_head(Json& config, const Family& family) {
  const std::map<std::string, std::string> irregular{{"GPT2Model", "GPT2LMHeadModel"},
                                                     {"GPT2LMHeadModel", "GPT2LMHeadModel"}};
  const char* const with_head = family.config_section.empty() ? "ForCausalLM" : "ForConditionalGeneration";
  if (!config.value("architectures", Json()).is_array()) return;
  for (Json& entry : config["architectures"]) {
    const std::string name = entry.is_string() ? entry.get<std::string>() : "";
    const std::string_view ending = name.ends_with("TextModel") ? "TextModel" : "Model";
    if (!name.ends_with(ending)) continue;
    entry = irregular.contains(name) ? irregular.at(name)
                                     : name.substr(0, name.size() - ending.size()) + with_head;
  }
}

Json read_generation_config(const fs::path& base_folder, const Json& config) {
  if (fs::exists(base_folder / kGenerationConfig)) return read_json_object(base_folder / kGenerationConfig);
  Json generation = Json::object();
  for (const char* key : {"bos_token_id", "eos_token_id", "pad_token_id"}) {
    if (!config.value(key, Json()).is_null()) generation[key] = config[key];
  }
  return generation;
}

}  // namespace

bool has_tokenizer(const fs::path& folder) {
  return has_vocabulary_file(folder) || fs::exists(folder / "tokenizer.model");
}

std::map<std::string, std::string> companion_files(const fs::path& base_folder,
                                                   const fs::path& adapter_folder, const ModelSpec& merged,
                                                   std::optional<at::ScalarType> dtype) {
  Json config = read_json_object(base_folder / kConfig);
  update_config(config, merged);
  name_class_with_head(config, *merged.family);
  if (dtype) {
    // A multimodal model's parts follow the whole.
    for (Json& part : config) {
      if (!part.is_object()) continue;
      part.erase("dtype");
      part.erase("torch_dtype");
    }
    const bool is_old_spelling = config.contains("torch_dtype");
    if (is_old_spelling) config["torch_dtype"] = dtype_name(*dtype);
    if (!is_old_spelling || config.contains("dtype")) config["dtype"] = dtype_name(*dtype);
  }
  Json generation = read_generation_config(base_folder, config);
  generation.erase("_from_model_config");  // With it, transformers would rebuild the file from config.json.

  MergedTokenizer tokenizer = MergedTokenizer::assemble(base_folder, adapter_folder, merged.vocabulary);
  set_end_tokens(config, generation, tokenizer);
  if (fs::exists(adapter_folder / kGenerationConfig)) {  // Some trainers save theirs with the adapter.
    for (const Json& id : end_ids(read_json_object(adapter_folder / kGenerationConfig)))
      add_end(generation, id, /*is_first=*/false);
  }

  std::map<std::string, std::string> files = std::move(tokenizer.files);
  for (const char* name : kProcessorFiles) {
    if (!merged.family->names.other_parts.empty() && fs::exists(base_folder / name))
      files[name] = read_small_file(base_folder / name);
  }
  // A processor would take this over the tokenizer's template.
  if (files.contains(kProcessorTemplate) && tokenizer.chat_template)
    files[kProcessorTemplate] = Json{{"chat_template", *tokenizer.chat_template}}.dump(2) + "\n";
  files[kConfig] = config.dump(2) + "\n";
  files[kGenerationConfig] = generation.dump(2) + "\n";
  return files;
}

}  // namespace peftrun
