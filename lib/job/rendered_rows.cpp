#include "job/rendered_rows.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "data/formats/chat/row_messages.hpp"
#include "text/chat/conversation.hpp"

namespace peftrun {
namespace {

// Decoding does not always give the spaces around a special token back.
std::string without_spaces(std::string text) {
  std::erase_if(text, [](char letter) { return letter == ' ' || letter == '\n'; });
  return text;
}

// From the first of two rounds, since templates add reasoning tags to the last.
std::string answer_header(const ChatTemplate& chat) try {
  Conversation conversation;
  conversation.messages = {make_message("user", "FirstQuestion"), make_message("assistant", "FirstAnswer"),
                           make_message("user", "Next"), make_message("assistant", "Last")};
  std::string text = chat.render(conversation, /*add_generation_prompt=*/false);
  constexpr std::string_view kQuestion = "FirstQuestion";
  const size_t question = text.find(kQuestion);
  const size_t answer = text.find("FirstAnswer", question);
  if (answer == std::string::npos) return {};
  return without_spaces(text.substr(question + kQuestion.size(), answer - question - kQuestion.size()));
} catch (const InputError&) {
  return {};  // Rows that need no template may come with one that does not work.
}

}  // namespace

bool is_rendered(const Dataset& dataset, const ChatTemplate& chat, const Tokenizer& tokenizer) {
  constexpr int64_t kExamples = 8;
  const std::string header = answer_header(chat);
  for (int64_t i = 0; !header.empty() && i < std::min(kExamples, dataset.size()); ++i) {
    const std::string text = tokenizer.decode(dataset[i].input_ids, /*skip_special_tokens=*/false);
    if (without_spaces(text).find(header) != std::string::npos) return true;
  }
  return false;
}

}  // namespace peftrun
