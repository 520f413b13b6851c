#pragma once

#include <ctime>
#include <string>
#include <string_view>
#include <vector>

#include "text/chat/conversation.hpp"
#include "text/jinja/template.hpp"

namespace peftrun::text {

// A render that knows which of its bytes are the messages' own, and which the template added.
struct TracedText {
  enum class Part { kContent, kReasoning, kCallName, kArguments };

  // Text of one message.
  struct Piece {
    Span span;
    size_t message = 0;
    Part part{};
    Span source;  // As in jinja::Mark.
  };

  std::string text;
  std::vector<Piece> pieces;    // In the order of the text.
  std::vector<Span> generated;  // What `generation` blocks wrote.
  bool shows_tools = false;
  bool shows_documents = false;

  std::string_view between(size_t begin, size_t end) const {
    return std::string_view(text).substr(begin, end - begin);
  }
  // The piece that was printed last, of this message or an earlier one; null if there is none.
  const Piece* last_piece_through(size_t message) const;
  // What the template added after `piece`, up to the next one. Null stands for the start.
  Span gap_after(const Piece* piece) const;
};

// Renders a conversation, or its first messages. Its arguments must outlive it.
class ChatRenderer {
 public:
  // With `parses_arguments`, a tool call's arguments that are JSON text reach the template as an object.
  ChatRenderer(const jinja::Template& source, const jinja::Entries& variables, const std::tm& now,
               const Conversation& conversation, bool parses_arguments, int64_t max_steps = jinja::kMaxSteps);

  const jinja::Template& source() const { return source_; }
  size_t size() const { return messages_.size(); }

  TracedText render(size_t count, bool add_generation_prompt) const;
  // With a short answer as message `count`.
  TracedText render_with_stand_in(size_t count) const;

 private:
  struct Origin {
    size_t message = 0;
    TracedText::Part part{};
  };

  int32_t new_label(Origin origin);
  jinja::Value convert_message(const OrderedJson& message, size_t index);
  jinja::Value convert_call(const OrderedJson& call, size_t index);
  TracedText trace(jinja::Values messages, bool add_generation_prompt, size_t stand_in) const;

  const jinja::Template& source_;
  const std::tm& now_;
  bool parses_arguments_;
  int64_t max_steps_;
  jinja::Entries variables_;
  jinja::Values messages_;
  std::vector<Origin> origins_;  // By label.
};

}  // namespace peftrun::text
