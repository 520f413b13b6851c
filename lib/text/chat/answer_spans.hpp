#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/chat/chat_render.hpp"

// Where the answers lie in a render whose template does not say.
//
// The trace gives each message's own bytes, so no text is ever searched for in what a user wrote. What
// remains is to divide the template's text around an answer. It starts where a prompt for it would end, and
// ends where a conversation that stopped with it would. Only that text is compared between renders, since
// templates rewrite earlier turns: a prefix of the messages need not give a prefix of the text.
namespace peftrun::text {

// What a template does around a plain answer.
struct TurnShape {
  std::string turn_end;  // Such as "<|im_end|>"; empty if there is none.
  std::string header;    // What the generation prompt adds, as far as an answer has it too.
  std::string lead;  // The rest of what comes before an answer's text, such as an empty block of reasoning.
  bool closes_last_answer = false;  // Otherwise turn_end is only the next role's marker, or white space.
  bool ends_at_next_role = false;   // It is that marker, and nothing at all follows the last answer.
  bool has_generation_prompt = true;
  std::string call_end;  // The marker that ends an answer with tool calls, if there is one.

  // The header without any tag of reasoning that the prompt ends in.
  std::string_view role_header() const;

  // `sample` is a question, an answer and a question.
  static TurnShape probe(const ChatRenderer& sample);
};

class AnswerFinder {
 public:
  struct Answer {
    std::vector<Span> spans;  // Two where the results of its tool calls come before its text.
    bool is_closed = false;   // The template ends it with more than white space.
    std::string prefill;  // An empty block of reasoning that its prompt ends in, and that the render lacks.
  };

  // `whole` is the render of all the messages. The arguments must outlive the finder.
  AnswerFinder(const ChatRenderer& renderer, const TracedText& whole, const TurnShape& shape)
      : renderer_(renderer), whole_(whole), shape_(shape) {}

  // Throws InputError if the template leaves it in doubt.
  Answer find(size_t message);
  // Some templates open a `generation` block before the header, which no model writes.
  Span without_header(Span block) const;

 private:
  using Piece = TracedText::Piece;

  size_t header_end(std::string_view gap) const;
  size_t find_begin(size_t message, const Piece* before, const Piece* first);
  size_t find_end(size_t message, const Piece* last, size_t from);
  size_t find_call_end(const Piece* last) const;
  std::string lacking_prefill(const Piece* before, size_t begin) const;
  std::optional<TracedText> prompt_for(size_t message) const;
  std::string prompt_tail(size_t message, const Piece* before) const;

  const ChatRenderer& renderer_;
  const TracedText& whole_;
  const TurnShape& shape_;
  // By the template's text before and after an answer. It repeats, so a long conversation takes few renders.
  std::map<std::string_view, std::string> prompt_tails_;
  std::map<std::string_view, size_t> closing_sizes_;
};

}  // namespace peftrun::text
