// Usage: probe_chat
// Answers each line of JSON on stdin, for one template, with a line that lists a reply to each of its cases:
//   {"template": TEXT, "arguments": {...}, "date": "YYYY-MM-DD", "cases": [...]}
// A case has `messages`, and may have `variables` and `add_generation_prompt`. With `answers`, the indices of
// messages, the reply has their texts beside the whole `text`, and any [message, excerpt] that is `omitted`
// other than from the history. A reply to a case that fails has its `error`.

#include <iostream>

#include "core/error.hpp"
#include "text/chat/chat_template.hpp"
#include "text/chat/conversation.hpp"

namespace peftrun {
namespace {

OrderedJson answer(const ChatTemplate& chat, const OrderedJson& request) {
  const Conversation conversation{request.at("messages").get<std::vector<OrderedJson>>(),
                                  request.value("variables", OrderedJson::object())};
  try {
    if (!request.contains("answers"))
      return {{"text", chat.render(conversation, request.value("add_generation_prompt", false))}};
    const auto asked = request["answers"].get<std::vector<size_t>>();
    const RenderedChat rendered = chat.render_answers(conversation, asked);
    std::vector<std::string> answers;
    for (const size_t index : asked) {
      for (const Span span : rendered.turns[index].spans)
        answers.push_back(rendered.text.substr(span.begin, span.end - span.begin));
    }
    OrderedJson reply{{"text", rendered.text}, {"answers", answers}};
    for (const Omission& omission : rendered.omissions) {
      if (!omission.is_history) reply["omitted"].push_back({omission.message, omission.excerpt});
    }
    return reply;
  } catch (const InputError& error) {
    return {{"error", error.what()}};
  }
}

void serve() {
  for (std::string line; std::getline(std::cin, line);) {
    const OrderedJson request = OrderedJson::parse(line);
    const ChatTemplate chat(
        {{"default", {"template", request.at("template").get<std::string>()}}},
        {.arguments = request.at("arguments").dump(), .date = request.at("date").get<std::string>()});
    OrderedJson replies = OrderedJson::array();
    for (const OrderedJson& each : request.at("cases")) replies.push_back(answer(chat, each));
    std::cout << replies.dump() << '\n';
  }
}

}  // namespace
}  // namespace peftrun

int main() {
  std::ios::sync_with_stdio(false);
  try {
    peftrun::serve();
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
