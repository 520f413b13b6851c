#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "text/tokenizer/tokenizer.hpp"

namespace peftrun {

// The adapter's tokenizer over the base's, with what a model's configs must say of it.
struct MergedTokenizer {
  TokenizerFileSet files;
  std::optional<std::string> chat_template;  // The default one.
  // Unset also where peftrun cannot read the tokenizer.
  std::optional<int32_t> bos;
  std::optional<int32_t> eos;
  std::optional<int32_t> pad;
  std::vector<int32_t> answer_ends;  // With which the template closes an answer or a tool call.

  // `vocabulary` is the merged model's. Throws InputError.
  static MergedTokenizer assemble(const fs::path& base_folder, const fs::path& adapter_folder,
                                  int64_t vocabulary);
};

}  // namespace peftrun
