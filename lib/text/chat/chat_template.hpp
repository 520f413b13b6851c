#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/chat/omissions.hpp"
#include "text/chat/template_files.hpp"
#include "text/span.hpp"

namespace peftrun {

struct Conversation;

struct RenderedChat {
  // A stretch of `text`, and the bytes of a message's content that it stands for.
  struct Quote {
    Span span;
    Span source;
  };
  struct Turn {
    // What the model would write of an answer that was asked for. Of a message that is no answer, its text
    // with any turn_end() after it.
    std::vector<Span> spans;
    std::vector<Quote> quotes;
    bool is_open = false;  // Nothing marks the answer's end.
  };

  std::string text;
  std::vector<Turn> turns;  // By message.
  // What a model reads and writes while it generates, and `text` lacks: the empty block of reasoning that a
  // prompt puts at `prefill_at`, and the next role's marker where only that would end the last answer.
  std::string prefill;
  size_t prefill_at = 0;
  std::string last_end;
  std::vector<Omission> omissions;
  bool shows_tools = false;
  bool shows_documents = false;
};

// How a conversation has to be spelled for a template.
struct TemplateNeeds {
  std::string own_bos;             // It starts with this, which no message should then repeat.
  std::string own_end;             // It ends each answer with this.
  bool null_beside_calls = false;  // It prints tool calls only where the content is null.
  bool wrapped_tools = false;      // It reads a tool only as {"type": "function", "function": ...}.
};

// What a model writes for two sample answers, with reasoning if the template prints it. Each is empty if the
// template refuses the sample.
struct SampleAnswers {
  std::string last;   // It ends the conversation.
  std::string calls;  // It calls two tools, whose results follow.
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

  // Of the template that the conversation takes.
  TemplateNeeds needs(const Conversation& conversation) const;
  // What closes a plain answer, such as "<|im_end|>"; empty if nothing does.
  std::string turn_end() const;
  SampleAnswers sample_answers() const;
  // Whether a tag holds this name, or this string.
  bool mentions(std::string_view word) const;
  // A SHA-256 of everything that a render depends on, apart from the conversation.
  const std::string& fingerprint() const;

 private:
  struct Parts;
  std::shared_ptr<const Parts> parts_;
};

}  // namespace peftrun
