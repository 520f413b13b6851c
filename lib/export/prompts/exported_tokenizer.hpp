#pragma once

#include <string>
#include <vector>

#include "export/ggml_calls.hpp"
#include "export/prompts/prompt_format.hpp"

namespace peftrun::gguf {

// All that lies between a user's text and the model, as `generate` has it.
struct ExportedTokenizer {
  Metadata metadata;
  PromptFormat format;
  std::string added_bos;  // The text of the token that llama.cpp puts before a prompt, if it does.
  std::vector<std::string> stop_texts;
  double repetition_penalty = 1;

  // `folders` are the model's and then any adapter's. `rows` are the embedding's, and `name` is the model's.
  // Throws InputError.
  static ExportedTokenizer read(const std::vector<fs::path>& folders, int64_t rows, const std::string& name);
};

// What an adapter's tokenizer files change of its base's, which a LoRA file cannot carry.
struct TokenizerChanges {
  bool has_other_tokens = false;
  bool has_other_template = false;

  static TokenizerChanges between(const fs::path& base_folder, const ExportedTokenizer& adapted,
                                  int64_t rows);
};

}  // namespace peftrun::gguf
