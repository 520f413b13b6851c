#include "text/tokenizer/tokenizer_stack.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "core/error.hpp"
#include "core/files/small_file.hpp"
#include "text/chat/template_files.hpp"
#include "text/tokenizer/definition.hpp"
#include "text/tokenizer/tekken.hpp"
#include "text/tokenizer/tokenizer_files.hpp"

namespace peftrun {
namespace {

constexpr const char* kMain = "tokenizer.json";
constexpr const char* kSettings = "tokenizer_config.json";
constexpr const char* kSpecialTokens = "special_tokens_map.json";
constexpr const char* kAddedTokens = "added_tokens.json";
constexpr const char* kSentencePiece = "tokenizer.model";
constexpr const char* kVocabulary = "vocab.json";
constexpr const char* kMerges = "merges.txt";
constexpr const char* kTemplate = "chat_template.jinja";
constexpr const char* kTokensById = "added_tokens_decoder";
constexpr const char* kTemplateKey = "chat_template";

// One folder's files, or several folders' once they are combined.
struct Layer {
  const TokenizerFileSet& files;
  const fs::path& folder;

  bool has(const char* name) const { return files.contains(name); }

  // An absent file is an empty object.
  JsonFields fields(const char* name) const {
    return JsonFields::parse(has(name) ? std::string_view(files.at(name)) : "{}", (folder / name).string());
  }
  Json document(const char* name) const { return fields(name).json(); }

  // Pieces by id. Without the added tokens, it is the same after a reserved token was renamed.
  std::map<int32_t, std::string> pieces(bool with_added) const {
    const JsonFields root = fields(kMain);
    std::map<int32_t, std::string> by_id;
    const JsonFields vocabulary = root["model"]["vocab"];
    for (const std::string& piece : vocabulary.keys()) by_id[text::token_id(vocabulary[piece])] = piece;
    if (!root["added_tokens"].given()) return by_id;
    for (const JsonFields& token : root["added_tokens"].items())
      by_id[text::token_id(token["id"])] = with_added ? token["content"].as_text() : "";
    return by_id;
  }
};

// Whether the tokenizer.json of `fast` has each entry of the vocab.json of `slow`.
bool has_vocabulary_of(const Layer& fast, const Layer& slow) {
  const std::map<int32_t, std::string> pieces = fast.pieces(/*with_added=*/true);
  const JsonFields vocabulary = slow.fields(kVocabulary);
  return std::ranges::all_of(vocabulary.keys(), [&](const std::string& piece) {
    const auto found = pieces.find(text::token_id(vocabulary[piece]));
    return found != pieces.end() && found->second == piece;
  });
}

// Whether the two tokenizer.json differ at most in the added tokens of `upper`.
bool only_adds_tokens(const Layer& upper, const Layer& lower) {
  if (upper.files.at(kMain) == lower.files.at(kMain)) return true;
  const std::map<int32_t, std::string> earlier = lower.pieces(/*with_added=*/true);
  return std::ranges::all_of(upper.pieces(/*with_added=*/false), [&](const auto& entry) {
    const auto found = earlier.find(entry.first);
    return entry.second.empty() || (found != earlier.end() && found->second == entry.second);
  });
}

bool has_other_vocabulary(const Layer& upper, const Layer& lower) {
  if (upper.has(kMain)) return !lower.has(kMain) || !only_adds_tokens(upper, lower);
  if (upper.has(kVocabulary) && lower.has(kMain)) return !has_vocabulary_of(lower, upper);
  return std::ranges::any_of(std::array{kSentencePiece, kVocabulary}, [&](const char* name) {
    return upper.has(name) && lower.has(name) && upper.files.at(name) != lower.files.at(name);
  });
}

// A token or a list of them as plain text. The two files spell a token's options differently.
Json as_text(const Json& token) {
  if (token.is_object() && token.contains("content")) return token["content"];
  if (!token.is_array()) return token;
  Json list = Json::array();
  for (const Json& item : token) list.push_back(as_text(item));
  return list;
}

// The settings, with what special_tokens_map.json decides in them: see TokenizerFiles::setting.
Json settings_of(const Layer& layer) {
  Json settings = layer.document(kSettings);
  const bool is_old_layout = !settings.value(kTokensById, Json()).is_object();
  if (is_old_layout) settings.erase(kTokensById);
  const Json roles = layer.document(kSpecialTokens);
  for (const auto& [key, token] : roles.items()) {
    if (is_old_layout || (!settings.contains(key) && (key == "bos_token" || key == "eos_token")))
      settings[key] = as_text(token);
  }
  return settings;
}

// What added_tokens.json says, in the form of added_tokens_decoder.
Json tokens_by_id(const Json& ids, const Json& settings) {
  std::set<Json> special;
  for (const auto& [key, value] : settings.items()) {
    if (key.ends_with("_token")) special.insert(as_text(value));
    if (!key.ends_with("_special_tokens")) continue;
    for (const Json& token : value) special.insert(as_text(token));
  }
  Json by_id = Json::object();
  for (const auto& [content, id] : ids.items()) {
    const bool is_special = special.contains(content);
    by_id[id.dump()] = {{"content", content}, {"special", is_special}, {"normalized", !is_special}};
  }
  return by_id;
}

Json combined_settings(const Layer& upper, const Layer& lower, bool has_own_template) {
  Json settings = settings_of(lower);
  Json own = settings_of(upper);
  if (settings.contains(kTokensById) || own.contains(kTokensById)) {
    Json by_id = own.contains(kTokensById) ? Json::object() : tokens_by_id(upper.document(kAddedTokens), own);
    for (const Json* layer : {&settings, &own}) by_id.update(layer->value(kTokensById, Json::object()));
    own[kTokensById] = std::move(by_id);
  }
  // The class goes with tokenizer.json, whose pipeline it may replace.
  if (settings.contains("tokenizer_class")) own.erase("tokenizer_class");
  (has_own_template ? settings : own).erase(kTemplateKey);
  settings.update(own);
  return settings;
}

void overlay(StackedTokenizer& stack, const Layer& upper) {
  const Layer lower{stack.files, stack.folder};
  const bool has_own_template = has_chat_template(upper.folder, upper.files);
  const Json settings = combined_settings(upper, lower, has_own_template);
  TokenizerFileSet files = stack.files;
  if (has_own_template) files.erase(kTemplate);
  files.erase(text::kTekkenFile);  // It would overrule all that `upper` says.
  for (const auto& [name, content] : upper.files) files[name] = content;
  for (const char* name : {kSpecialTokens, kAddedTokens}) {
    if (!files.contains(name)) continue;
    Json both = lower.document(name);
    both.update(upper.document(name));
    for (const auto& [key, token] : both.items()) {
      if (std::string_view(name) == kSpecialTokens && settings.contains(key)) token = as_text(settings[key]);
    }
    files[name] = both.dump(2) + '\n';
  }
  files[kSettings] = text::settings_text(settings);

  stack.files = std::move(files);
  if (has_own_template) stack.template_folder = upper.folder;
  if (upper.has(kMain)) stack.folder = upper.folder;
  stack.is_combined = true;
}

}  // namespace

TokenizerFileSet read_tokenizer_files(const fs::path& folder) {
  TokenizerFileSet files;
  for (const std::string& name : tokenizer_file_names()) {
    if (has_entry(folder / name))
      files[name] = (name.ends_with(".json") ? read_text_file : read_small_file)(folder / name);
  }
  if (files.contains(text::kTekkenFile) && !files.contains(kMain))
    text::convert_tekken(files, folder, /*adds_template=*/!has_chat_template(folder, files));
  return files;
}

bool has_whole_tokenizer(const fs::path& folder) {
  return has_entry(folder / kMain) && has_entry(folder / kSettings);
}

StackedTokenizer stack_tokenizers(std::span<const fs::path> folders) {
  size_t first = folders.size() - 1;
  while (first > 0 && !has_whole_tokenizer(folders[first])) --first;
  StackedTokenizer stack{read_tokenizer_files(folders[first]), folders[first], folders[first]};
  for (const fs::path& folder : folders.subspan(first + 1)) {
    TokenizerFileSet files = read_tokenizer_files(folder);
    if (files.empty() && !has_chat_template(folder, files)) continue;
    if (has_other_vocabulary({files, folder}, {stack.files, stack.folder})) {
      stack = {std::move(files), folder, folder};
    } else {
      overlay(stack, {files, folder});
    }
  }
  return stack;
}

StackedTokenizer read_tekken_alone(const fs::path& folder) {
  if (!has_entry(folder / text::kTekkenFile)) {
    throw InputError(
        "{}: it has no tekken.json; set tokenizer.path to a model that has one, or tokenizer.tekken=false",
        folder.string());
  }
  TokenizerFileSet files;
  files[text::kTekkenFile] = read_text_file(folder / text::kTekkenFile);
  text::convert_tekken(files, folder, /*adds_template=*/true);
  // Tokenizer::load would take from the folder what `files` lack.
  for (const char* name : {kSpecialTokens, kAddedTokens}) {
    if (has_entry(folder / name)) files[name] = "{}\n";
  }
  return {std::move(files), folder, /*template_folder=*/{}};
}

void add_base_vocabulary_files(TokenizerFileSet& files, const fs::path& base_folder, int64_t base_rows) {
  const auto is_lacking = [&](const char* name) {
    return !files.contains(name) && has_entry(base_folder / name);
  };
  if (!files.contains(kMain) || (!is_lacking(kSentencePiece) && !is_lacking(kVocabulary))) return;
  const TokenizerFileSet base_files = read_tokenizer_files(base_folder);
  const Layer base{base_files, base_folder};
  const Layer own{files, base_folder};
  if (is_lacking(kVocabulary) && base.has(kMerges) && has_vocabulary_of(own, base)) {
    for (const char* name : {kVocabulary, kMerges}) files[name] = base_files.at(name);
  }
  if (!is_lacking(kSentencePiece)) return;
  // Where the base has no tokenizer.json to compare with, only a longer vocabulary shows.
  const auto has_row = [&](const auto& entry) { return entry.second.empty() || entry.first < base_rows; };
  if (base.has(kMain) ? !only_adds_tokens(own, base)
                      : !std::ranges::all_of(own.pieces(/*with_added=*/false), has_row))
    return;
  files[kSentencePiece] = base_files.at(kSentencePiece);
  // Beside tokenizer.model, the converter learns from this key which tokens are special or were renamed.
  // transformers 5 drops it, and make_tokenizer_files_agree() fills it.
  if (own.document(kSettings).contains(kTokensById) || !base.document(kSettings).contains(kTokensById))
    return;
  Json settings = settings_of(own);
  settings[kTokensById] = tokens_by_id(own.document(kAddedTokens), settings);
  files[kSettings] = text::settings_text(settings);
}

}  // namespace peftrun
