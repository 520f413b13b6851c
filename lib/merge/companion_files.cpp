#include "merge/companion_files.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/log.hpp"
#include "core/small_file.hpp"
#include "hub/hub.hpp"
#include "text/tokenizer_edits.hpp"

namespace peftrun {
namespace {

constexpr const char* kConfig = "config.json";
constexpr const char* kGenerationConfig = "generation_config.json";

// The token that the adapter learned to end with comes first. The base's own still end a turn.
void set_end_tokens(Json& config, Json& generation, const Tokenizer& tokenizer) {
  const auto as_list = [](const Json& ids) {
    return ids.is_array() ? ids : ids.is_null() ? Json::array() : Json::array({ids});
  };
  if (const std::optional<int32_t> eos = tokenizer.eos_id()) {
    Json ends = as_list(generation.value("eos_token_id", Json()));
    if (std::ranges::count(ends, Json(*eos)) == 0) {
      ends.insert(ends.begin(), *eos);
      generation["eos_token_id"] = ends.size() == 1 ? ends.front() : ends;
    }
    if (std::ranges::count(as_list(config.value("eos_token_id", Json())), Json(*eos)) == 0)
      config["eos_token_id"] = *eos;
  }
  if (const std::optional<int32_t> bos = tokenizer.bos_id())
    config["bos_token_id"] = generation["bos_token_id"] = *bos;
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
  return fs::exists(folder / "tokenizer.json") || fs::exists(folder / "tokenizer.model");
}

std::map<std::string, std::string> companion_files(const fs::path& base_folder,
                                                   const fs::path& tokenizer_folder, const ModelSpec& merged,
                                                   std::optional<at::ScalarType> dtype) {
  Json config = read_json_object(base_folder / kConfig);
  update_config(config, merged);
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

  std::map<std::string, std::string> files = read_tokenizer_files(tokenizer_folder);
  try {
    const Tokenizer tokenizer = Tokenizer::load(tokenizer_folder, base_folder);
    set_end_tokens(config, generation, tokenizer);
    if (tokenizer.size() > merged.vocabulary) {
      log::warn(
          "the tokenizer has {} tokens and the merged model {}: the adapter holds no rows for the others",
          tokenizer.size(), merged.vocabulary);
    }
  } catch (const InputError& error) {
    log::warn("the merged model keeps the base's end tokens, since the tokenizer cannot be read. {}",
              error.what());
  }
  for (const char* name : kProcessorFiles) {
    if (!merged.family->names.other_parts.empty() && fs::exists(base_folder / name))
      files[name] = read_small_file(base_folder / name);
  }
  files[kConfig] = config.dump(2) + "\n";
  files[kGenerationConfig] = generation.dump(2) + "\n";
  return files;
}

}  // namespace peftrun
