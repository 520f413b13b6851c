#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/files/files.hpp"
#include "text/tokenizer/tokenizer.hpp"
#include "text/tokenizer/tokenizer_stack.hpp"

namespace peftrun {

struct TokenizerEdits {
  std::vector<std::string> add_tokens;   // As transformers' add_tokens.
  std::optional<std::string> bos_token;  // These three as its add_special_tokens.
  std::optional<std::string> eos_token;
  std::optional<std::string> pad_token;

  bool empty() const { return add_tokens.empty() && !bos_token && !eos_token && !pad_token; }
};

struct EditedTokenizer {
  Tokenizer tokenizer;
  TokenizerFileSet files;        // What `tokenizer` was read from. With no edits, the folder's own bytes.
  std::vector<int64_t> new_ids;  // Of the tokens that the folder's tokenizer lacks, ascending.
};

// A token that the tokenizer lacks takes the next free id, in the order add_tokens, BOS, EOS, pad; one that
// it has keeps its id. A post-processor that adds the old BOS or EOS adds the new one instead. `model_folder`
// is as for Tokenizer::load. Throws InputError.
EditedTokenizer load_edited_tokenizer(StackedTokenizer stack, const fs::path& model_folder,
                                      const TokenizerEdits& edits);
EditedTokenizer load_edited_tokenizer(const fs::path& folder, const fs::path& model_folder,
                                      const TokenizerEdits& edits);

// transformers combines the files, but other tools each read only some. This rewrites those that lack an
// added token or give a role to another, and no others. Throws InputError.
void make_tokenizer_files_agree(StackedTokenizer& stack, const fs::path& model_folder);

}  // namespace peftrun
