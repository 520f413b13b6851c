#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace peftrun {

struct Conversation;

namespace text {
class ChatRenderer;
struct TracedText;
}  // namespace text

// Something of a message that a render lacks. White space is nothing, and neither is a tag that the template
// takes out by name, such as </think> or /no_think.
struct Omission {
  enum class Kind { kMessage, kCall, kArguments, kReasoning, kText };

  size_t message = 0;
  Kind kind{};
  std::string excerpt;  // The start of what is missing, for reasoning and text.
  // The template prints such a part while its answer is the last message, and removes it from the history.
  bool is_history = false;
};

// In the order of the messages. `whole` is the renderer's render of them all.
std::vector<Omission> find_omissions(const Conversation& conversation, const text::ChatRenderer& renderer,
                                     const text::TracedText& whole);

}  // namespace peftrun
