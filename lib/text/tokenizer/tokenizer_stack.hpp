#pragma once

#include <cstdint>
#include <span>

#include "core/files/files.hpp"
#include "text/tokenizer/tokenizer.hpp"

// The tokenizer of a model with adapters on it, each of which may hold all, some or none of its files.
namespace peftrun {

struct StackedTokenizer {
  TokenizerFileSet files;
  fs::path folder;           // Has the vocabulary.
  fs::path template_folder;  // Has the chat templates, if there are any. Empty if only `files` count.
  bool is_combined = false;  // `files` come from several folders, and may not agree yet.
};

// Those of tokenizer_file_names() that the folder has, or that its tekken.json stands for.
TokenizerFileSet read_tokenizer_files(const fs::path& folder);

// Whether the folder's tokenizer needs nothing from the folders under it.
bool has_whole_tokenizer(const fs::path& folder);

// `folders` are the model's and then the adapters', oldest first. A whole tokenizer, or another vocabulary,
// replaces what is under it. Otherwise a folder's settings, added tokens and templates go over the earlier
// ones. Throws InputError.
StackedTokenizer stack_tokenizers(std::span<const fs::path> folders);

// What the folder's tekken.json stands for, whatever other tokenizer files and templates are beside it.
// Throws InputError.
StackedTokenizer read_tekken_alone(const fs::path& folder);

// Adds the base's tokenizer.model, vocab.json and merges.txt, which transformers 5 does not save and
// llama.cpp's converter reads, if they hold the vocabulary of `files`. `base_rows` is the size of the base's
// embedding.
void add_base_vocabulary_files(TokenizerFileSet& files, const fs::path& base_folder, int64_t base_rows);

}  // namespace peftrun
