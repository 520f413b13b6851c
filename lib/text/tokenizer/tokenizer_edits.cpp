#include "text/tokenizer/tokenizer_edits.hpp"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "core/console/log.hpp"
#include "core/error.hpp"
#include "core/strings.hpp"
#include "text/tokenizer/bpe.hpp"
#include "text/tokenizer/tekken.hpp"
#include "text/tokenizer/tokenizer_files.hpp"

namespace peftrun::text {
namespace {

void check_token(const std::string& token, std::string_view key) {
  if (token.empty()) throw InputError("tokenizer.{}: a token is empty; give its text, or remove it", key);
  if (find_invalid_utf8(token))
    throw InputError("tokenizer.{}: a token is not UTF-8; convert it to UTF-8", key);
}

void check(const TokenizerEdits& edits) {
  std::set<std::string_view> seen;
  for (const std::string& token : edits.add_tokens) {
    check_token(token, "add_tokens");
    if (!seen.insert(token).second)
      throw InputError("tokenizer.add_tokens: '{}' is there twice; list it once", token);
  }
  if (edits.bos_token) check_token(*edits.bos_token, "bos_token");
  if (edits.eos_token) check_token(*edits.eos_token, "eos_token");
  if (edits.pad_token) check_token(*edits.pad_token, "pad_token");
}

using TokensById = std::map<int32_t, AddedToken>;

Json describe(const AddedToken& token) {
  return {{"content", token.content},         {"special", token.special}, {"normalized", token.normalized},
          {"single_word", token.single_word}, {"lstrip", token.lstrip},   {"rstrip", token.rstrip}};
}

// The added tokens as tokenizer.json lists them, as tokenizer_config.json does, and as added_tokens.json
// does.
Json token_list(const TokensById& tokens) {
  Json list = Json::array();
  for (const auto& [id, token] : tokens) list.emplace_back(describe(token))["id"] = id;
  return list;
}

Json token_decoder(const TokensById& tokens) {
  Json by_id = Json::object();
  for (const auto& [id, token] : tokens) by_id[std::to_string(id)] = describe(token);
  return by_id;
}

Json ids_beyond(const Vocabulary& vocabulary, const TokensById& tokens) {
  Json ids = Json::object();
  for (const auto& [id, token] : tokens) {
    if (id >= vocabulary.size()) ids[token.content] = id;
  }
  return ids;
}

// What reads tokenizer.model or vocab.json finds the tokens beyond them in added_tokens.json.
bool needs_added_tokens_file(const TokenizerFileSet& files, const Json& ids) {
  return files.contains("added_tokens.json") ||
         (!ids.empty() && (files.contains("tokenizer.model") || files.contains("vocab.json")));
}

std::string file_text(const Json& document) { return document.dump(2) + '\n'; }

// A token is a string or an object.
bool spells(const Json& token, const std::string& content) {
  return (token.is_object() ? token.value("content", Json()) : token) == content;
}

// BOS, EOS or the pad token.
struct Role {
  std::string key;  // In tokenizer_config.json.
  std::optional<int32_t> old_id;
  std::optional<AddedToken> wanted;  // Unset if the role stays as it is.
};

// Applies edits to the added tokens, and writes the files that follow from them. Each file lists all added
// tokens, also those that only a setting named, which would otherwise be numbered after the new ones.
class Editor {
 public:
  Editor(const TokenizerFiles& original, const TokenizerEdits& edits)
      : original_(original), model_(original.component("model")) {
    for (const AddedToken& token : original.added_tokens(model_.vocabulary())) put(token);
    old_size_ = size();
    bos_ = {"bos_token", original.role_id("bos", ids_, old_size_)};
    eos_ = {"eos_token", original.role_id("eos", ids_, old_size_)};
    if (edits.pad_token) pad_.old_id = original.role_id("pad", ids_, old_size_);

    for (const std::string& content : edits.add_tokens) {
      const int32_t id = id_for(content, "add_tokens");
      if (!tokens_.contains(id)) put({.content = content, .id = id, .normalized = true});
    }
    assign(bos_, edits.bos_token);
    assign(eos_, edits.eos_token);
    if (edits.pad_token && !ids_.id(*edits.pad_token) && model_.vocabulary().id(*edits.pad_token)) {
      throw InputError(
          "tokenizer.pad_token: '{}' is ordinary text to this tokenizer, and as the pad token would be cut "
          "out of "
          "every answer; choose a special token such as its EOS, or a new one",
          *edits.pad_token);
    }
    assign(pad_, edits.pad_token);
  }

  std::vector<int64_t> new_ids() const {
    std::vector<int64_t> ids;
    for (int64_t id = old_size_; id < size(); ++id) ids.push_back(id);
    return ids;
  }

  bool moves_role() const {
    return std::ranges::any_of(std::array{&bos_, &eos_, &pad_}, [](const Role* role) {
      return role->wanted && role->wanted->id != role->old_id;
    });
  }

  void rewrite(TokenizerFileSet& files) const {
    files["tokenizer.json"] = file_text(main_document());
    files["tokenizer_config.json"] = settings_text(settings());
    if (files.contains("special_tokens_map.json"))
      files["special_tokens_map.json"] = file_text(special_tokens_map());
    if (const Json ids = ids_beyond(model_.vocabulary(), tokens_); needs_added_tokens_file(files, ids))
      files["added_tokens.json"] = file_text(ids);
  }

 private:
  int32_t size() const { return std::max(model_.vocabulary().size(), ids_.size()); }

  void put(const AddedToken& token) {
    ids_.add(token.content, token.id);
    tokens_[token.id] = token;
  }

  int32_t id_for(const std::string& content, std::string_view key) const {
    const int32_t id = ids_.id(content).value_or(model_.vocabulary().id(content).value_or(size()));
    if (id < old_size_)
      log::info("tokenizer.{}: '{}' is already token {}, and keeps that id", key, content, id);
    return id;
  }

  void assign(Role& role, const std::optional<std::string>& content) {
    if (content) {
      role.wanted = {.content = *content, .id = id_for(*content, role.key), .special = true};
      put(*role.wanted);
    } else if (role.old_id && !tokens_.contains(*role.old_id)) {
      // Only config.json names it, by id. Named in the tokenizer's own files, it becomes an added token.
      const std::string* const token = model_.vocabulary().token(*role.old_id);
      if (token != nullptr) put({.content = *token, .id = *role.old_id, .special = true});
    }
  }

  // What the post-processor adds in place of `id`, or null. Where BOS and EOS were one token, the place tells
  // which is meant.
  const AddedToken* successor(int32_t id, bool opens_text) const {
    if (id != bos_.old_id && id != eos_.old_id) return nullptr;
    const Role& role = id == bos_.old_id && (opens_text || id != eos_.old_id) ? bos_ : eos_;
    return role.wanted ? &*role.wanted : nullptr;
  }

  // An entry of a template's special_tokens: a name for a run of tokens.
  Json edit_run(const JsonFields& run, bool opens_text) const {
    Json ids = Json::array();
    std::vector<std::string> tokens;
    for (const JsonFields& id : run["ids"].items()) {
      const AddedToken* const token = successor(token_id(id), opens_text);
      tokens.push_back(token != nullptr ? token->content : run["tokens"].item(ids.size()).as_text());
      ids.push_back(token != nullptr ? token->id : token_id(id));
    }
    if (ids == run["ids"].as_list()) return run.as_object();
    return {{"id", join(tokens, "")}, {"ids", ids}, {"tokens", tokens}};
  }

  Json edit_template(const JsonFields& step) const {
    Json edited = step.as_object();
    Json runs = Json::object();
    for (const char* const form : {"single", "pair"}) {
      if (!step[form].given()) continue;
      const std::vector<JsonFields> pieces = step[form].items();
      const auto is_text = [&](size_t i) { return i < pieces.size() && pieces[i]["Sequence"].present(); };
      bool after_text = false;
      for (size_t i = 0; i < pieces.size(); ++i) {
        after_text = after_text || is_text(i);
        if (is_text(i)) continue;
        const std::string old_name = pieces[i]["SpecialToken"]["id"].as_text();
        const bool opens_text = !after_text || (is_text(i + 1) && !is_text(0));
        const Json run = edit_run(step["special_tokens"][old_name], opens_text);
        const std::string name = run.value("id", old_name);
        edited[form][i]["SpecialToken"]["id"] = name;
        runs[name] = run;
      }
    }
    edited["special_tokens"] = std::move(runs);
    return edited;
  }

  Json edit_step(const JsonFields& step) const {
    const std::string type = step["type"].as_text();
    if (type == "TemplateProcessing") return edit_template(step);
    Json edited = step.as_object();
    if (type == "Sequence") {
      edited["processors"] = Json::array();
      for (const JsonFields& inner : steps_of(step, "processors"))
        edited["processors"].push_back(edit_step(inner));
    } else if (type == "RobertaProcessing" || type == "BertProcessing") {
      for (const std::string key : {"cls", "sep"}) {
        const AddedToken* const token = successor(token_id(step[key].item(1)), key == "cls");
        if (token != nullptr) edited[key] = Json::array({token->content, token->id});
      }
    }
    return edited;
  }

  Json main_document() const {
    Json document = original_.document("tokenizer.json");
    document["added_tokens"] = token_list(tokens_);
    const JsonFields post_processor = original_.component("post_processor");
    if (post_processor.given()) document["post_processor"] = edit_step(post_processor);
    return document;
  }

  // These also hold what config.json decided, since an adapter's folder has none.
  Json settings() const {
    Json settings = original_.document("tokenizer_config.json");
    settings["tokenizer_class"] = original_.standalone_class();
    for (const Role* const role : {&bos_, &eos_}) {
      if (role->wanted) {
        settings[role->key] = role->wanted->content;
      } else if (!settings.contains(role->key)) {
        const std::string* const token = role->old_id ? ids_.token(*role->old_id) : nullptr;
        settings[role->key] = token != nullptr ? Json(*token) : Json();
      }
    }
    if (pad_.wanted) settings[pad_.key] = pad_.wanted->content;
    // Adding this key to the old layout would stop special_tokens_map.json from being read.
    if (settings.value("added_tokens_decoder", Json()).is_object())
      settings["added_tokens_decoder"] = token_decoder(tokens_);
    return settings;
  }

  Json special_tokens_map() const {
    Json map = original_.document("special_tokens_map.json");
    for (const Role* const role : {&bos_, &eos_, &pad_}) {
      if (role->wanted) map[role->key] = role->wanted->content;
    }
    return map;
  }

  const TokenizerFiles& original_;
  Bpe model_;
  TokensById tokens_;
  Vocabulary ids_;  // Of tokens_.
  int32_t old_size_ = 0;
  Role bos_;
  Role eos_;
  Role pad_{"pad_token"};
};

void agree_on_main_file(const TokenizerFiles& original, const TokensById& tokens, TokenizerFileSet& files) {
  std::set<std::string> listed;
  if (const JsonFields list = original.component("added_tokens"); list.given()) {
    for (const JsonFields& token : list.items()) listed.insert(AddedToken::read(token, false).content);
  }
  if (std::ranges::all_of(tokens, [&](const auto& entry) { return listed.contains(entry.second.content); }))
    return;
  Json document = original.document("tokenizer.json");
  document["added_tokens"] = token_list(tokens);
  files["tokenizer.json"] = file_text(document);
}

void agree_on_settings(const TokenizerFiles& original, const TokensById& tokens, TokenizerFileSet& files) {
  Json settings = original.document("tokenizer_config.json");
  Json map = original.document("special_tokens_map.json");
  for (const auto& [key, content] : original.role_tokens()) {
    if (!map.contains(key)) continue;
    for (Json* const token : {&settings[key], &map[key]}) {
      if (!spells(*token, content)) *token = content;
    }
  }
  const Json by_id = settings.value("added_tokens_decoder", Json());
  const auto is_listed = [&](const auto& entry) {
    return spells(by_id.value(std::to_string(entry.first), Json()), entry.second.content);
  };
  if (by_id.is_object() && !std::ranges::all_of(tokens, is_listed))
    settings["added_tokens_decoder"] = token_decoder(tokens);
  if (settings != original.document("tokenizer_config.json"))
    files["tokenizer_config.json"] = settings_text(settings);
  if (map != original.document("special_tokens_map.json")) files["special_tokens_map.json"] = file_text(map);
}

}  // namespace
}  // namespace peftrun::text

namespace peftrun {

EditedTokenizer load_edited_tokenizer(StackedTokenizer stack, const fs::path& model_folder,
                                      const TokenizerEdits& edits) {
  text::check(edits);
  if (stack.is_combined) make_tokenizer_files_agree(stack, model_folder);
  text::correct_class_name(stack.files, stack.folder, model_folder);
  std::vector<int64_t> new_ids;
  if (!edits.empty()) {
    const text::TokenizerFiles original(stack.folder, model_folder, stack.files);
    const text::Editor editor(original, edits);
    editor.rewrite(stack.files);
    new_ids = editor.new_ids();
    if (!new_ids.empty() || editor.moves_role()) text::drop_tekken(stack.files, "these tokens");
  }
  Tokenizer tokenizer = Tokenizer::load(stack.folder, model_folder, stack.files);
  return {std::move(tokenizer), std::move(stack.files), std::move(new_ids)};
}

EditedTokenizer load_edited_tokenizer(const fs::path& folder, const fs::path& model_folder,
                                      const TokenizerEdits& edits) {
  return load_edited_tokenizer(stack_tokenizers({&folder, 1}), model_folder, edits);
}

void make_tokenizer_files_agree(StackedTokenizer& stack, const fs::path& model_folder) {
  const text::TokenizerFiles original(stack.folder, model_folder, stack.files);
  const text::Bpe model(original.component("model"));
  text::TokensById tokens;
  for (const text::AddedToken& token : original.added_tokens(model.vocabulary())) tokens[token.id] = token;
  text::agree_on_main_file(original, tokens, stack.files);
  text::agree_on_settings(original, tokens, stack.files);
  const Json ids = text::ids_beyond(model.vocabulary(), tokens);
  if (text::needs_added_tokens_file(stack.files, ids) && ids != original.document("added_tokens.json"))
    stack.files["added_tokens.json"] = text::file_text(ids);
}

}  // namespace peftrun
