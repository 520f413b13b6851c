#pragma once

#include <string_view>

#include "text/tokenizer/tokenizer.hpp"

// BOS and EOS around plain text, which may have its own: people render a chat template, and save the result.
// A text's answer starts at byte `answer_start`, which is 0 where it has no prompt.
namespace peftrun {

// With the tokenizer's special tokens. Those that it puts first are not repeated by the text or its answer.
Encoding encode_with_one_bos(const Tokenizer& tokenizer, std::string_view text, size_t answer_start);

// White space may follow an answer's own EOS, as ChatML's newline does.
void end_with_one_eos(Encoding& encoding, int32_t eos, std::string_view text, size_t answer_start);

}  // namespace peftrun
