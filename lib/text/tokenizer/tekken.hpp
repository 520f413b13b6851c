#pragma once

#include <string_view>

#include "core/files/files.hpp"
#include "text/tokenizer/tokenizer.hpp"

// Mistral's tokenizer file: tiktoken's ranked byte strings, behind a block of control tokens.
namespace peftrun::text {

constexpr const char* kTekkenFile = "tekken.json";

// Adds the tokenizer.json and the settings that say what the tekken.json in `files` says; `folder` is where
// they are from. With `adds_template`, the settings get the chat template of its version. Throws InputError.
void convert_tekken(TokenizerFileSet& files, const fs::path& folder, bool adds_template);

// transformers and vLLM may prefer tekken.json to the other files, so it goes once those hold a `change`.
void drop_tekken(TokenizerFileSet& files, std::string_view change);

}  // namespace peftrun::text
