#include "text/tokenizer/tokenizer_files.hpp"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "core/console/log.hpp"
#include "core/error.hpp"
#include "core/strings.hpp"

namespace peftrun::text {
namespace {

constexpr const char* kQwen35Class = "Qwen3_5Tokenizer";
constexpr const char* kGenericClass = "PreTrainedTokenizerFast";  // It takes tokenizer.json as it is.

JsonFields read_document(const fs::path& path, const TokenizerFileSet& replaced) {
  if (const auto found = replaced.find(path.filename().string()); found != replaced.end()) {
    return JsonFields::parse(found->second, path.string());
  }
  return has_entry(path) ? JsonFields::read(path) : JsonFields::of(Json::object(), path.string());
}

fs::path main_file(const fs::path& folder, const TokenizerFileSet& replaced) {
  fs::path path = folder / "tokenizer.json";
  if (replaced.contains("tokenizer.json") || has_entry(path)) return path;
  if (has_entry(folder / "tokenizer.model") || has_entry(folder / "vocab.json")) {
    throw InputError(
        "{}: there is no tokenizer.json, only an older format; convert it in Python with "
        "transformers.AutoTokenizer.from_pretrained(FOLDER).save_pretrained(FOLDER)",
        folder.string());
  }
  throw InputError(
      "{}: there is no tokenizer.json; set tokenizer.path to a folder that has the model's tokenizer",
      folder.string());
}

bool has_byte_level(const JsonFields& component, std::string_view list_key) {
  return std::ranges::any_of(steps_of(component, list_key),
                             [](const JsonFields& step) { return step["type"].as_text() == "ByteLevel"; });
}

// What LlamaTokenizer puts in place of the file's components.
JsonFields llama_components(bool add_prefix_space, bool legacy) {
  constexpr std::string_view kComponents = R"({{
    "normalizer": null,
    "pre_tokenizer": {{"type": "Metaspace", "replacement": "\u2581", "prepend_scheme": "{}", "split": false}},
    "decoder": {{"type": "Sequence", "decoders": [
      {{"type": "Replace", "pattern": {{"String": "\u2581"}}, "content": " "}},
      {{"type": "ByteFallback"}},
      {{"type": "Fuse"}},
      {{"type": "Strip", "content": " ", "start": {}, "stop": 0}}]}}}})";
  const std::string_view scheme = add_prefix_space ? (legacy ? "always" : "first") : "never";
  return JsonFields::parse(fmt::format(kComponents, scheme, add_prefix_space ? 1 : 0), "LlamaTokenizer");
}

// What Qwen3_5Tokenizer puts there. Unlike Qwen2Tokenizer, it keeps a combining mark in its word.
JsonFields qwen3_5_components() {
  constexpr std::string_view kComponents =
      R"json({
    "normalizer": {"type": "NFC"},
    "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
      {"type": "Split", "behavior": "Isolated", "invert": false, "pattern": {"Regex": ")json"
      R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?[\\p{L}\\p{M}]+|\\p{N})"
      R"(| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"}},
      {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}]}})";
  return JsonFields::parse(kComponents, kQwen35Class);
}

std::string without_fast(const std::string& name) {
  return name.ends_with("Fast") ? name.substr(0, name.size() - 4) : name;
}

// The class that transformers takes for the model's type, where that overrules the one that the files name.
std::optional<std::string> overruling_class(const std::string& name, const JsonFields& model_config) {
  const std::string type = model_config.text("model_type").value_or("");
  if (name == "Qwen2Tokenizer" && (type.starts_with("qwen3_5") || type == "qwen4_exp")) return kQwen35Class;
  if (is_one_of(name, {"", "PreTrainedTokenizer", "TokenizersBackend"})) return std::nullopt;
  if (is_one_of(type, {"beam",          "ernie4_5",   "glm4",        "glm4_moe",
                       "glm4_moe_lite", "granite",    "granitemoe",  "granitemoehybrid",
                       "kimi_linear",   "minimax_m2", "ministral",   "ministral3",
                       "mistral",       "mistral3",   "mixtral",     "nemotron",
                       "olmo2",         "olmo3",      "olmo_hybrid", "phi3"}))
    return kGenericClass;
  return std::nullopt;
}

// An added token as a file lists it, with the id that the file claims.
struct Listed {
  AddedToken token;
  JsonFields field;
};

void sort_by_id(std::vector<Listed>& list) {
  std::ranges::stable_sort(list, {}, [](const Listed& listed) { return listed.token.id; });
}

std::vector<Listed> read_token_list(const JsonFields& field) {
  std::vector<Listed> list;
  if (!field.given()) return list;
  for (const JsonFields& item : field.items()) {
    list.push_back({AddedToken::read(item, false), item});
    list.back().token.id = token_id(item["id"]);
  }
  sort_by_id(list);
  return list;
}

std::vector<Listed> read_tokens_by_id(const JsonFields& field) {
  std::vector<Listed> list;
  for (const std::string& key : field.keys()) {
    list.push_back({AddedToken::read(field[key], false), field[key]});
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), list.back().token.id);
    if (error != std::errc() || end != key.data() + key.size())
      throw malformed(field[key], "the key must be an id");
  }
  sort_by_id(list);
  return list;
}

std::vector<Listed> read_ids_by_token(const JsonFields& field) {
  std::vector<Listed> list;
  for (const std::string& key : field.keys()) {
    list.push_back({{.content = key, .id = token_id(field[key]), .normalized = true}, field[key]});
  }
  sort_by_id(list);
  return list;
}

// Gives ids as the tokenizers library does: the vocabulary's own, else the next free one.
class Numbering {
 public:
  explicit Numbering(const Vocabulary& vocabulary) : vocabulary_(vocabulary), next_id_(vocabulary.size()) {}

  AddedToken* find(const std::string& content) {
    const auto found = places_.find(content);
    return found == places_.end() ? nullptr : &tokens_[found->second];
  }

  // Replaces a token of the same content.
  void put(AddedToken token) {
    if (token.content.empty()) return;
    if (AddedToken* const known = find(token.content)) {
      token.id = known->id;
      *known = std::move(token);
      return;
    }
    const std::optional<int32_t> id = vocabulary_.id(token.content);
    token.id = id ? *id : next_id_++;
    places_.emplace(token.content, tokens_.size());
    tokens_.push_back(std::move(token));
  }

  void put(const Listed& listed) {
    put(listed.token);
    const AddedToken* const token = find(listed.token.content);
    if (token == nullptr || token->id == listed.token.id || std::exchange(warned_, true)) return;
    log::warn("{}: '{}' is listed with id {} but gets {}, as in transformers; later tokens may move too",
              listed.field.place(), token->content, listed.token.id, token->id);
  }

  std::vector<AddedToken> finish() { return std::move(tokens_); }

 private:
  const Vocabulary& vocabulary_;
  std::vector<AddedToken> tokens_;
  std::unordered_map<std::string, size_t> places_;
  int32_t next_id_;
  bool warned_ = false;
};

}  // namespace

std::string settings_text(Json settings) {
  // The default, an integer near 1e30, would be written back as a float.
  if (const Json length = settings.value("model_max_length", Json());
      length.is_number_float() && length > 1e20)
    settings.erase("model_max_length");
  return settings.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

void correct_class_name(TokenizerFileSet& files, const fs::path& folder, const fs::path& model_folder) {
  const JsonFields settings = read_document(folder / "tokenizer_config.json", files);
  const std::optional<std::string> name =
      overruling_class(without_fast(settings.text("tokenizer_class").value_or("")),
                       read_document(model_folder / "config.json", {}));
  if (!name) return;
  Json corrected = settings.json();
  corrected["tokenizer_class"] = *name;
  files["tokenizer_config.json"] = settings_text(std::move(corrected));
}

TokenizerFiles::TokenizerFiles(const fs::path& folder, const fs::path& model_folder,
                               const TokenizerFileSet& replaced)
    : tokenizer_(read_document(main_file(folder, replaced), replaced)),
      settings_(read_document(folder / "tokenizer_config.json", replaced)),
      special_tokens_(read_document(folder / "special_tokens_map.json", replaced)),
      old_added_tokens_(read_document(folder / "added_tokens.json", replaced)),
      model_config_(read_document(model_folder / "config.json", {})) {
  if (has_llama_pipeline()) {
    class_components_ = llama_components(settings_.flag("add_prefix_space").value_or(true),
                                         settings_.flag("legacy").value_or(false));
  } else if (class_name() == kQwen35Class) {
    class_components_ = qwen3_5_components();
  }
}

bool TokenizerFiles::has_old_layout() const { return !settings_["added_tokens_decoder"].given(); }

std::string TokenizerFiles::class_name() const {
  const std::string name = without_fast(
      settings_.text("tokenizer_class").value_or(model_config_.text("tokenizer_class").value_or("")));
  return overruling_class(name, model_config_).value_or(name);
}

// Many models name LlamaTokenizer without being SentencePiece models of Llama's kind.
bool TokenizerFiles::has_llama_pipeline() const {
  return class_name() == "LlamaTokenizer" && !has_byte_level(tokenizer_["pre_tokenizer"], "pretokenizers") &&
         !has_byte_level(tokenizer_["decoder"], "decoders");
}

std::string TokenizerFiles::standalone_class() const {
  const std::string name = class_name();
  // In transformers GPT2Tokenizer drops the steps beside ByteLevel, such as SmolLM2's Digits. The generic
  // class keeps them, but cannot override add_prefix_space.
  const std::vector<JsonFields> steps = steps_of(tokenizer_["pre_tokenizer"], "pretokenizers");
  const auto is_overridden = [&](const JsonFields& step) {
    return step["type"].as_text() == "ByteLevel" &&
           step.flag("add_prefix_space").value_or(true) != byte_level_prefix();
  };
  const bool drops_steps =
      name == "GPT2Tokenizer" && steps.size() > 1 && std::ranges::none_of(steps, is_overridden);
  if (name.empty() || name == kGenericClass || drops_steps ||
      (name == "LlamaTokenizer" && !has_llama_pipeline()))
    return kGenericClass;
  return settings_.text("tokenizer_class").value_or(name);
}

const Json& TokenizerFiles::document(std::string_view name) const {
  if (name == "tokenizer.json") return tokenizer_.json();
  if (name == "tokenizer_config.json") return settings_.json();
  if (name == "added_tokens.json") return old_added_tokens_.json();
  ensure(name == "special_tokens_map.json", "a tokenizer's document is asked for by its name");
  return special_tokens_.json();
}

JsonFields TokenizerFiles::component(std::string_view name) const {
  const bool is_replaced = class_components_ && (*class_components_)[name].present();
  return is_replaced ? (*class_components_)[name] : tokenizer_[name];
}

std::optional<bool> TokenizerFiles::byte_level_prefix() const {
  if (!is_one_of(class_name(), {"GPT2Tokenizer", "GPTNeoXTokenizer", "Qwen2Tokenizer", kQwen35Class}))
    return std::nullopt;
  return settings_.flag("add_prefix_space").value_or(false);
}

bool TokenizerFiles::special_tokens_as_text() const {
  return settings_.flag("split_special_tokens").value_or(false);
}

// The old layout puts special_tokens_map.json first. The new one asks it only for a missing BOS or EOS.
JsonFields TokenizerFiles::setting(std::string_view key) const {
  const JsonFields own = settings_[key];
  const JsonFields mapped = special_tokens_[key];
  if (has_old_layout()) return mapped.present() ? mapped : own;
  return !own.present() && is_one_of(key, {"bos_token", "eos_token"}) ? mapped : own;
}

std::vector<JsonFields> TokenizerFiles::named_tokens() const {
  std::vector<JsonFields> fields;
  for (const std::string_view role : {"bos", "eos", "unk", "sep", "pad", "cls", "mask"}) {
    if (const JsonFields field = setting(fmt::format("{}_token", role)); field.given())
      fields.push_back(field);
  }
  // A model may have roles of its own, such as image_token. Keys such as add_bos_token are not strings.
  for (const std::string& key : settings_.keys()) {
    if (key.ends_with("_token") && setting(key).json().is_string()) fields.push_back(setting(key));
  }
  if (const JsonFields roles = setting("extra_special_tokens"); roles.json().is_object()) {
    for (const std::string& key : roles.keys()) fields.push_back(roles[key]);
  }
  return fields;
}

std::vector<JsonFields> TokenizerFiles::extra_tokens() const {
  if (const JsonFields list = setting("extra_special_tokens");
      list.json().is_array() && !list.as_list().empty()) {
    return list.items();
  }
  const JsonFields list = setting("additional_special_tokens");
  return list.given() ? list.items() : std::vector<JsonFields>();
}

std::vector<AddedToken> TokenizerFiles::added_tokens(const Vocabulary& vocabulary) const {
  const std::vector<JsonFields> named = named_tokens();
  const std::vector<JsonFields> extra = extra_tokens();

  Numbering numbering(vocabulary);
  for (const Listed& listed : read_token_list(tokenizer_["added_tokens"])) numbering.put(listed);
  if (has_old_layout()) {
    std::unordered_set<std::string> special;
    for (const std::vector<JsonFields>* fields : {&named, &extra}) {
      for (const JsonFields& field : *fields) special.insert(AddedToken::read(field, true).content);
    }
    for (Listed& listed : read_ids_by_token(old_added_tokens_)) {
      if (numbering.find(listed.token.content) != nullptr) continue;
      listed.token.special = special.contains(listed.token.content);
      listed.token.normalized = !listed.token.special;
      numbering.put(listed);
    }
  } else {
    for (const Listed& listed : read_tokens_by_id(settings_["added_tokens_decoder"])) numbering.put(listed);
  }

  for (const JsonFields& field : named) {
    AddedToken token = AddedToken::read(field, true);
    if (const AddedToken* const known = numbering.find(token.content)) token = *known;
    token.special = true;
    numbering.put(std::move(token));
  }
  for (const JsonFields& field : extra) {
    AddedToken token = AddedToken::read(field, true);
    if (numbering.find(token.content) == nullptr) numbering.put(std::move(token));
  }
  return numbering.finish();
}

std::optional<int32_t> TokenizerFiles::role_id(std::string_view role, const Vocabulary& added,
                                               int32_t size) const {
  // A null says that there is none, whatever config.json holds, as for Qwen's BOS.
  if (const JsonFields token = setting(fmt::format("{}_token", role)); token.present()) {
    return token.given() ? added.id(AddedToken::read(token, true).content) : std::nullopt;
  }
  const JsonFields ids = model_config_[fmt::format("{}_token_id", role)];
  const JsonFields id = ids.json().is_array() ? ids.item(0) : ids;
  if (!id.given()) return std::nullopt;
  id.expect(id.json().is_number(), "a token id");
  if (id.json() >= 0 && id.json() < size) return token_id(id);
  log::warn("{}: {} is outside the tokenizer's {} ids, so it is not used", id.place(), id.json().dump(),
            size);
  return std::nullopt;
}

std::map<std::string, std::string> TokenizerFiles::role_tokens() const {
  std::map<std::string, std::string> tokens;
  for (const JsonFields* file : {&settings_, &special_tokens_}) {
    for (const std::string& key : file->keys()) {
      const JsonFields token = setting(key);
      if (key.ends_with("_token") &&
          (token.json().is_string() || (token.json().is_object() && token["content"].json().is_string())))
        tokens[key] = AddedToken::read(token, true).content;
    }
  }
  if (const JsonFields roles = setting("extra_special_tokens"); roles.json().is_object()) {
    for (const std::string& key : roles.keys()) tokens[key] = AddedToken::read(roles[key], true).content;
  }
  return tokens;
}

bool TokenizerFiles::has_default_roles() const {
  return is_one_of(class_name(),
                   {"", "GPT2Tokenizer", "GPTNeoXTokenizer", "LlamaTokenizer", "GemmaTokenizer"});
}

void TokenizerFiles::warn_of_unused_settings(const PostProcessor& post_processor) const {
  const auto check = [&](const std::string& key, bool is_added) {
    if (settings_.flag(key).value_or(is_added) == is_added) return;
    log::warn(
        "{} is {}, but the post_processor in tokenizer.json decides, as in transformers 5, and it adds {}",
        settings_[key].place(), !is_added, is_added ? "one" : "none");
  };
  check("add_bos_token", !post_processor.before.empty());
  check("add_eos_token", !post_processor.after.empty());
  if (settings_.flag("fix_mistral_regex").value_or(false)) {
    log::warn("{} is not applied; the pattern in tokenizer.json is used as it stands",
              settings_["fix_mistral_regex"].place());
  }
}

}  // namespace peftrun::text
