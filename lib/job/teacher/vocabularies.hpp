#pragma once

#include <cstdint>
#include <string>

#include "text/tokenizer/tokenizer.hpp"

namespace peftrun {

struct ModelVocabulary {
  const Tokenizer* tokenizer;  // Null if the model has none.
  int64_t rows;                // Of its lm_head, which may be padded beyond the tokenizer's size.
};

// Throws InputError unless each id means the same token to both. `place` starts the messages.
void require_same_vocabulary(const ModelVocabulary& student, const ModelVocabulary& teacher,
                             const std::string& place);

}  // namespace peftrun
