#include "text/tokenizer/added_tokens.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "text/unicode.hpp"

namespace peftrun::text {
namespace {

size_t edge_key(size_t node, char byte) { return node * 256 + static_cast<unsigned char>(byte); }

bool touches_word(std::string_view text, Span span) {
  return (span.begin > 0 && is_word_character(character_before(text, span.begin).code)) ||
         (span.end < text.size() && is_word_character(character_at(text, span.end).code));
}

}  // namespace

AddedToken AddedToken::read(const JsonFields& field, bool special_by_default) {
  if (field.json().is_string()) {
    return {.content = field.as_text(), .special = special_by_default, .normalized = !special_by_default};
  }
  const bool special = field.flag("special").value_or(special_by_default);
  return {.content = field["content"].as_text(),
          .special = special,
          .normalized = field.flag("normalized").value_or(!special),
          .single_word = field.flag("single_word").value_or(false),
          .lstrip = field.flag("lstrip").value_or(false),
          .rstrip = field.flag("rstrip").value_or(false)};
}

void TokenFinder::add(std::string_view spelling, const AddedToken& token) {
  constexpr size_t kMaxNodes = size_t{4} << 20U;
  if (spelling.empty()) return;
  if (edges_.size() + spelling.size() > kMaxNodes) {
    throw InputError(
        "the added tokens of tokenizer.json and its settings have more than the limit of {} MiB; remove some",
        kMaxNodes >> 20U);
  }
  first_bytes_.set(static_cast<unsigned char>(spelling.front()));
  size_t node = 0;
  for (const char byte : spelling)
    node = edges_.try_emplace(edge_key(node, byte), edges_.size() + 1).first->second;
  token_at_node_.try_emplace(node, token);
}

TokenFinder::Match TokenFinder::longest_at(std::string_view text, size_t position) const {
  Match longest;
  if (!first_bytes_[static_cast<unsigned char>(text[position])]) return longest;
  for (size_t node = 0; position < text.size(); ++position) {
    const auto edge = edges_.find(edge_key(node, text[position]));
    if (edge == edges_.end()) break;
    node = edge->second;
    if (const auto found = token_at_node_.find(node); found != token_at_node_.end()) {
      longest = {&found->second, position + 1};
    }
  }
  return longest;
}

std::vector<TokenFinder::Piece> TokenFinder::cut(std::string_view text) const {
  std::vector<Piece> pieces;
  size_t done = 0;
  for (size_t position = 0; position < text.size();) {
    const auto [token, end] = longest_at(text, position);
    if (token == nullptr) {
      ++position;
      continue;
    }
    Span span{position, end};
    position = end;  // Not after the stripped space, which may itself be a token.
    if ((token->special && special_as_text_) || (token->single_word && touches_word(text, span))) continue;
    if (token->lstrip) span.begin = std::max(done, skip_white_space_backward(text, span.begin));
    if (token->rstrip) span.end = skip_white_space(text, span.end);
    if (span.begin >= span.end) continue;
    if (done < span.begin) pieces.push_back({{done, span.begin}, std::nullopt});
    pieces.push_back({span, token->id});
    done = span.end;
  }
  if (done < text.size()) pieces.push_back({{done, text.size()}, std::nullopt});
  return pieces;
}

}  // namespace peftrun::text
