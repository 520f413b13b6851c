#pragma once

#include <bitset>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "text/span.hpp"
#include "text/tokenizer/definition.hpp"

namespace peftrun::text {

// A token that is found in the text as a whole, before the rest is split and merged.
struct AddedToken {
  std::string content;
  int32_t id = 0;
  bool special = false;      // Decoding can skip it.
  bool normalized = false;   // It is sought after normalization, not before.
  bool single_word = false;  // It does not match next to a letter or digit.
  bool lstrip = false;       // It takes the white space to its left,
  bool rstrip = false;       // and to its right.

  // Reads a string or an object, without the id.
  static AddedToken read(const JsonFields& field, bool special_by_default);
};

// Cuts a text at added tokens: at each place the longest, from left to right.
class TokenFinder {
 public:
  struct Piece {
    Span span;
    std::optional<int32_t> id;  // None for the text between tokens, which is never empty.
  };

  // With `special_as_text`, special tokens are passed over.
  explicit TokenFinder(bool special_as_text) : special_as_text_(special_as_text) {}

  void add(std::string_view spelling, const AddedToken& token);
  std::vector<Piece> cut(std::string_view text) const;

 private:
  struct Match {
    const AddedToken* token = nullptr;
    size_t end = 0;
  };
  Match longest_at(std::string_view text, size_t position) const;

  // A trie of bytes. Node 0 is the root, and an edge's key is its node times 256 plus its byte.
  std::unordered_map<size_t, size_t> edges_;
  std::unordered_map<size_t, AddedToken> token_at_node_;
  std::bitset<256> first_bytes_;
  bool special_as_text_;
};

}  // namespace peftrun::text
