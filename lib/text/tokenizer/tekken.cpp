#include "text/tokenizer/tekken.hpp"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "core/console/log.hpp"
#include "core/strings.hpp"
#include "text/chat/tekken_template.hpp"
#include "text/tokenizer/definition.hpp"
#include "text/tokenizer/steps/byte_alphabet.hpp"
#include "text/tokenizer/tokenizer_files.hpp"
#include "text/unicode.hpp"

namespace peftrun::text {
namespace {

// Files up to version 7 may leave these unsaid.
// clang-format off
constexpr std::array kFirstControlTokens{
    "<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]", "[TOOL_RESULTS]",
    "[/TOOL_RESULTS]", "[TOOL_CALLS]", "[IMG]", "<pad>", "[IMG_BREAK]", "[IMG_END]", "[PREFIX]", "[MIDDLE]",
    "[SUFFIX]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]", "[TOOL_CONTENT]"};
// clang-format on

// Real files have 1,000 control tokens, and tokens of under 100 bytes. Finding a token's merges is quadratic.
constexpr int64_t kMaxControlTokens = 1 << 16;
constexpr size_t kMaxTokenBytes = 1024;

std::optional<std::string> from_base64(std::string_view text) {
  constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string bytes;
  size_t bits = 0;
  unsigned count = 0;
  for (const char digit : text.substr(0, text.find_last_not_of('=') + 1)) {
    const size_t value = kDigits.find(digit);
    if (value == std::string_view::npos) return std::nullopt;
    bits = bits << 6U | value;
    count += 6;
    if (count < 8) continue;
    count -= 8;
    bytes += static_cast<char>(bits >> count);
  }
  return bytes;
}

std::string in_byte_alphabet(std::string_view bytes) {
  std::string spelled;
  for (const char byte : bytes) spelled += to_utf8(kCharacterOfByte[static_cast<unsigned char>(byte)]);
  return spelled;
}

// By id.
std::vector<std::string> read_control_tokens(const JsonFields& file) {
  const JsonFields listed = file["special_tokens"];
  std::vector<std::string> tokens;
  if (listed.given()) {
    for (const JsonFields& token : listed.items()) {
      token["rank"].expect(token["rank"].json() == tokens.size(), "its place in the list");
      tokens.push_back(token["token_str"].as_text());
    }
  } else if (is_one_of(file["config"]["version"].as_text(), {"v3", "v7"})) {
    tokens.assign(kFirstControlTokens.begin(), kFirstControlTokens.end());
  } else {
    throw malformed(listed, "a file of this version must list them");
  }
  const JsonFields count = file["config"]["default_num_special_tokens"];
  const int64_t size = count.as_whole(kMaxControlTokens);
  count.expect(size >= std::ssize(tokens), fmt::format("at least {}", tokens.size()));
  while (std::ssize(tokens) < size) tokens.push_back(fmt::format("<SPECIAL_{}>", tokens.size()));
  return tokens;
}

// By rank. The file may list more than the model has.
std::vector<std::string> read_byte_strings(const JsonFields& file, int64_t control_tokens) {
  const JsonFields listed = file["vocab"];
  const JsonFields total = file["config"]["default_vocab_size"];
  const int64_t size = total.as_whole(kMaxTokenId) - control_tokens;
  total.expect(size >= 256 && size <= std::ssize(listed.as_list()),
               "the number of special tokens, plus at least 256 and at most all of vocab");
  std::vector<std::string> strings;
  strings.reserve(size);
  while (std::ssize(strings) < size) {
    const JsonFields token = listed.item(strings.size());
    token["rank"].expect(token["rank"].json() == strings.size(), "its place in the list");
    const std::string bytes = from_base64(token["token_bytes"].as_text()).value_or("");
    token["token_bytes"].expect(!bytes.empty() && bytes.size() <= kMaxTokenBytes,
                                fmt::format("the Base64 of 1 to {} bytes", kMaxTokenBytes));
    strings.push_back(bytes);
  }
  return strings;
}

// tiktoken joins the neighbours whose concatenation has the lowest rank. As merges, that is every way to cut
// each token in two.
Json bpe_model(const std::vector<std::string>& controls, const std::vector<std::string>& strings) {
  std::unordered_map<std::string_view, size_t> ranks;
  std::vector<std::string> spelled;
  Json vocabulary = Json::object();
  for (const std::string& bytes : strings) {
    const size_t rank = spelled.size();
    ranks.emplace(bytes, rank);
    vocabulary[spelled.emplace_back(in_byte_alphabet(bytes))] = controls.size() + rank;
  }
  for (size_t id = 0; id < controls.size(); ++id) vocabulary[controls[id]] = id;

  Json merges = Json::array();
  for (const std::string_view bytes : strings) {
    std::vector<std::pair<size_t, size_t>> cuts;
    for (size_t at = 1; at < bytes.size(); ++at) {
      const auto left = ranks.find(bytes.substr(0, at));
      const auto right = left == ranks.end() ? left : ranks.find(bytes.substr(at));
      if (right != ranks.end()) cuts.emplace_back(left->second, right->second);
    }
    std::ranges::sort(cuts);
    for (const auto& [left, right] : cuts) merges.push_back(spelled[left] + ' ' + spelled[right]);
  }
  Json model{{"type", "BPE"}, {"ignore_merges", true}};
  model["vocab"] = std::move(vocabulary);
  model["merges"] = std::move(merges);
  return model;
}

Json tokenizer_document(const JsonFields& file, const std::vector<std::string>& controls) {
  Json document = Json::parse(R"({
    "version": "1.0", "truncation": null, "padding": null, "normalizer": null,
    "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
      {"type": "Split", "behavior": "Isolated", "invert": false},
      {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false}]},
    "post_processor": {"type": "TemplateProcessing",
      "single": [{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}],
      "pair": [{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}},
               {"SpecialToken": {"id": "<s>", "type_id": 1}}, {"Sequence": {"id": "B", "type_id": 1}}],
      "special_tokens": {"<s>": {"id": "<s>", "tokens": ["<s>"]}}},
    "decoder": {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false}
  })");
  document["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"] = file["config"]["pattern"].as_text();
  const auto bos = std::ranges::find(controls, "<s>");
  if (bos == controls.end()) throw malformed(file["special_tokens"], "it lacks <s>");
  document["post_processor"]["special_tokens"]["<s>"]["ids"].push_back(bos - controls.begin());
  for (size_t id = 0; id < controls.size(); ++id) {
    document["added_tokens"].push_back({{"id", id},
                                        {"content", controls[id]},
                                        {"special", true},
                                        {"normalized", false},
                                        {"single_word", false},
                                        {"lstrip", false},
                                        {"rstrip", false}});
  }
  document["model"] = bpe_model(controls, read_byte_strings(file, std::ssize(controls)));
  return document;
}

}  // namespace

void convert_tekken(TokenizerFileSet& files, const fs::path& folder, bool adds_template) {
  constexpr const char* kSettingsName = "tokenizer_config.json";
  const JsonFields file = JsonFields::parse(files.at(kTekkenFile), (folder / kTekkenFile).string());
  const std::vector<std::string> controls = read_control_tokens(file);
  const auto has = [&](const std::string& token) { return std::ranges::count(controls, token) > 0; };
  files["tokenizer.json"] = tokenizer_document(file, controls).dump() + '\n';

  Json settings = Json::object();
  for (const auto& [key, token] : {std::pair("bos_token", "<s>"), std::pair("eos_token", "</s>"),
                                   std::pair("unk_token", "<unk>"), std::pair("pad_token", "<pad>")}) {
    if (has(token)) settings[key] = token;
  }
  if (files.contains(kSettingsName))
    settings.update(JsonFields::parse(files.at(kSettingsName), (folder / kSettingsName).string()).json());
  settings["tokenizer_class"] = "PreTrainedTokenizerFast";
  if (adds_template) {
    const JsonFields version = file["config"]["version"];
    const JsonFields builder = file["model_settings_builder"];
    const JsonFields effort = builder.given() ? builder["reasoning_effort"] : builder;
    if (const auto source = tekken_template({.version = version.as_text(),
                                             .has_think_tokens = has("[THINK]") && has("[/THINK]"),
                                             .effort = effort.given() ? effort["default"].as_text() : ""})) {
      settings["chat_template"] = *source;
    } else {
      log::warn("{}: peftrun lacks the chat format of version {}; for chats, set tokenizer.chat_template",
                version.place(), version.as_text());
    }
  }
  files[kSettingsName] = settings_text(std::move(settings));
}

void drop_tekken(TokenizerFileSet& files, std::string_view change) {
  if (files.erase(kTekkenFile) > 0) log::info("{} cannot hold {}, so it is not saved", kTekkenFile, change);
}

}  // namespace peftrun::text
