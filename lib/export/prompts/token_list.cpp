#include "export/prompts/token_list.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "text/tokenizer/bpe.hpp"

namespace peftrun::gguf {
namespace {

// llama_token_type
enum TokenType : int32_t { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };

// "left right", or with another separator.
std::vector<std::string> joined_merges(const JsonFields& model, std::string_view separator) {
  std::vector<std::string> merges;
  for (const Json& merge : model.json().at("merges")) {
    if (merge.is_array()) {
      merges.push_back(merge[0].get<std::string>().append(separator).append(merge[1].get<std::string>()));
    } else {
      auto text = merge.get<std::string>();
      merges.push_back(text.replace(text.find(' '), 1, separator));
    }
  }
  return merges;
}

// SentencePiece joins the two neighbours that make the token of the highest score, so that is the token of
// the earliest merge.
std::vector<float> scores_from_merges(const JsonFields& model, const text::Vocabulary& vocabulary,
                                      int64_t rows) {
  const std::vector<std::string> made = joined_merges(model, "");
  std::vector<float> scores(rows, -static_cast<float>(made.size()));
  for (int64_t rank = std::ssize(made) - 1; rank >= 0; --rank) {
    const std::optional<int32_t> id = vocabulary.id(made[rank]);
    if (id && *id < rows) scores[*id] = -static_cast<float>(rank);
  }
  return scores;
}

}  // namespace

TokenList TokenList::of(const text::TokenizerFiles& files, bool is_sentencepiece, int64_t rows,
                        const std::set<int32_t>& shown) {
  const JsonFields model = files.component("model");
  const text::Bpe bpe(model);
  const text::Vocabulary& vocabulary = bpe.vocabulary();
  TokenList list{std::vector<std::string>(rows), files.added_tokens(vocabulary)};
  std::vector<int32_t> types(rows, kNormal);
  for (int32_t id = 0; id < rows; ++id) {
    if (const std::string* const token = vocabulary.token(id)) list.texts[id] = *token;
  }
  std::erase_if(list.added, [&](const text::AddedToken& token) { return token.id >= rows; });
  for (const text::AddedToken& token : list.added) {
    list.texts[token.id] = token.content;
    // Gemma lists its runs of spaces as added tokens. As such, llama.cpp would print their markers.
    const bool is_spaces = is_sentencepiece && token.content.starts_with("▁") && vocabulary.id(token.content);
    types[token.id] = token.special && !shown.contains(token.id) ? kControl
                      : is_spaces                                ? kNormal
                                                                 : kUserDefined;
  }
  if (is_sentencepiece) {
    const auto mark = [&](const std::string& token, TokenType type) {
      if (const std::optional<int32_t> id = vocabulary.id(token); id && *id < rows) types[*id] = type;
    };
    mark(model.text("unk_token").value_or(""), kUnknown);
    for (int byte = 0; byte < 256; ++byte) mark(fmt::format("<0x{:02X}>", byte), kByte);
    list.metadata["tokenizer.ggml.scores"] = scores_from_merges(model, vocabulary, rows);
  }
  // llama.cpp needs none beside scores, but Ollama reads Gemma 4's text by them.
  list.metadata["tokenizer.ggml.merges"] = joined_merges(model, " ");
  for (int32_t id = 0; id < rows; ++id) {
    // llama.cpp needs a text for each row, and would cut one at a NUL.
    if (!list.texts[id].empty() && list.texts[id].find('\0') == std::string::npos) continue;
    list.texts[id] = fmt::format("[UNUSED_ROW_{}]", id);
    types[id] = kUnused;
  }
  list.metadata["tokenizer.ggml.tokens"] = list.texts;
  list.metadata["tokenizer.ggml.token_type"] = std::move(types);
  return list;
}

}  // namespace peftrun::gguf
