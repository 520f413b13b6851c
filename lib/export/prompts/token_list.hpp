#pragma once

#include <set>
#include <string>
#include <vector>

#include "export/ggml_calls.hpp"
#include "text/tokenizer/tokenizer_files.hpp"

namespace peftrun::gguf {

// A token for each row of the embedding.
struct TokenList {
  std::vector<std::string> texts;
  std::vector<text::AddedToken> added;
  Metadata metadata;  // The texts, their types, and their merges, and any scores.

  // `shown` are special tokens that belong in an answer's text, which llama.cpp would otherwise hide.
  static TokenList of(const text::TokenizerFiles& files, bool is_sentencepiece, int64_t rows,
                      const std::set<int32_t>& shown);
};

}  // namespace peftrun::gguf
