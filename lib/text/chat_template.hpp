#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/span.hpp"
#include "text/template_files.hpp"

namespace peftrun {

struct Conversation;

struct RenderedChat {
  std::string text;
  std::vector<Span> answers;  // What the model would write of the answers that were asked for, in order.
  std::vector<Span> others;   // The text of each message that is no answer, with any turn_end() after it.
  bool drops_message = false;
  bool drops_tools = false;
  bool leaves_answer_open = false;  // Nothing marks an answer's end.
};

// A model's chat template with all that it is given beside a conversation. It renders what transformers'
// apply_chat_template does. Its const methods may be called from many threads at once.
class ChatTemplate {
 public:
  struct Inputs {
    std::map<std::string, std::string> special_tokens;  // By names such as bos_token.
    std::string arguments = "{}";                       // A JSON object of further variables.
    std::string date = "1970-01-01";                    // strftime_now gives the start of this day.
  };

  // A template that cannot be parsed fails only when it is used: text rows need none.
  ChatTemplate(const TemplateSources& sources, const Inputs& inputs);

  // These three throw InputError, to which the caller adds the row.
  void check_syntax() const;
  std::string render(const Conversation& conversation, bool add_generation_prompt) const;
  // One render of the whole. `answers` are indices of the assistant's messages, ascending.
  RenderedChat render_answers(const Conversation& conversation, std::span<const size_t> answers) const;

  // What closes a plain answer, such as "<|im_end|>"; empty if nothing does.
  std::string turn_end() const;
  // Whether a tag holds this name, or this string.
  bool mentions(std::string_view word) const;
  // A SHA-256 of everything that a render depends on, apart from the conversation.
  const std::string& fingerprint() const;

 private:
  struct Parts;
  std::shared_ptr<const Parts> parts_;
};

}  // namespace peftrun
