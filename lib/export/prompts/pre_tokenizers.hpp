#pragma once

#include <optional>
#include <string>

#include "text/tokenizer/steps/metaspace.hpp"
#include "text/tokenizer/tokenizer_files.hpp"

namespace peftrun::gguf {

// Which of llama.cpp's fixed pipelines cuts a text as a tokenizer's own steps do.
struct Pipeline {
  bool is_sentencepiece = false;  // Otherwise it is byte-level.
  std::string pre = "default";    // tokenizer.ggml.pre
  text::Metaspace::Prepend space_prefix = text::Metaspace::Prepend::kNever;

  // Throws InputError, naming the step, if none does.
  static Pipeline of(const text::TokenizerFiles& files);
};

}  // namespace peftrun::gguf
