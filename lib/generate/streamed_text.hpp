#pragma once

#include <set>
#include <span>
#include <string>
#include <vector>

#include "data/prompts.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace peftrun {

// Turns tokens into text as they come. A token may hold part of a character, and its text may depend on the
// one before it, so each is decoded behind those that last gave text.
class StreamedText {
 public:
  // The text goes on from that of `context`. The tokenizer must outlive it.
  StreamedText(const Tokenizer& tokenizer, std::span<const int32_t> context, std::set<int32_t> shown = {});
  // Of what follows a prompt. `markers` are shown in a chat's answer.
  static StreamedText of_answer(const Tokenizer& tokenizer, const Prompt& prompt,
                                const std::set<int32_t>& markers);

  // The whole characters that this token completes. Special tokens give none, unless they are `shown`.
  std::string add(int32_t id);
  // What is still held back, with U+FFFD for a character that was cut off.
  std::string rest() const;

 private:
  const Tokenizer* tokenizer_;
  std::vector<int32_t> ids_;  // The context, then the tokens that are held back.
  int64_t context_size_;
  std::set<int32_t> shown_;
};

}  // namespace peftrun
