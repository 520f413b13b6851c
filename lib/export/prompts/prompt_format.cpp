#include "export/prompts/prompt_format.hpp"

#include <fmt/chrono.h>

#include <nlohmann/json.hpp>

#include "core/console/log.hpp"
#include "core/error.hpp"
#include "data/chat_setup.hpp"
#include "data/formats/chat/row_dialogues.hpp"
#include "data/formats/row.hpp"
#include "text/chat/conversation.hpp"

namespace peftrun::gguf {
namespace {

std::string placeholder(size_t message) { return fmt::format("PeftrunMessage{}Text", message); }

// JSON is a Jinja literal, but for null.
std::string jinja_literal(const Json& value) { return value.is_null() ? "none" : value.dump(); }

// Statements that do for a template what the run's settings did.
std::string training_preamble(const TrainedRows& rows, const ChatTemplate& chat) {
  std::string text;
  const Json arguments = Json::parse(rows.template_args);
  for (const auto& [name, value] : arguments.items()) {
    if (chat.mentions(name)) text += fmt::format("{{% set {} = {} %}}", name, jinja_literal(value));
  }
  if (rows.empty_system && has_system_turn(&chat)) {
    text +=
        "{% if messages[0]['role'] != 'system' %}"
        "{% set messages = [{'role': 'system', 'content': ''}] + messages %}{% endif %}";
  }
  return text;
}

PromptFormat plain_format(const TrainedRows& rows) {
  PromptFormat format;
  if (rows.chat_template != false) return format;
  if (rows.format == "alpaca") {
    const std::string file = "Alpaca's prompt";
    const RawRow raw{.json = Json{{"instruction", placeholder(0)}}.dump()};
    const Columns columns;
    const std::string prompt = alpaca_prompt(Row(file, raw, columns));
    format.before = prompt.substr(0, prompt.find(placeholder(0)));
    format.after = prompt.substr(format.before.size() + placeholder(0).size());
  }
  log::info(
      "training used {} rows without a chat template, so the export's template gives a prompt as they did",
      rows.format);
  format.templates["default"].text = fmt::format("{{{{ {} + messages[-1]['content'] + {} }}}}",
                                                 jinja_literal(format.before), jinja_literal(format.after));
  return format;
}

}  // namespace

PromptFormat PromptFormat::of(TemplateSources sources, const TrainedRows& rows, const Tokenizer& tokenizer) {
  if (sources.empty() || rows.chat_template == false) return plain_format(rows);
  const ChatTemplate::Inputs inputs{.special_tokens = tokenizer.special_tokens(),
                                    .date = fmt::format("{:%F}", std::chrono::system_clock::now())};
  const ChatTemplate original(sources, inputs);
  original.check_syntax();
  const std::string preamble = training_preamble(rows, original);
  for (auto& [name, source] : sources) source.text.insert(0, preamble);

  PromptFormat format{sources, ChatTemplate(sources, inputs)};
  const std::optional<std::vector<std::string>> lone = format.frames({"user"});
  if (!lone) {
    throw InputError("{}: the chat template does not print a conversation of one user's message; correct it",
                     sources.begin()->second.origin);
  }
  format.before = lone->front();
  format.after = lone->back();
  return format;
}

std::optional<std::vector<std::string>> PromptFormat::frames(const std::vector<std::string>& roles) const {
  Conversation conversation;
  for (size_t i = 0; i < roles.size(); ++i)
    conversation.messages.push_back(make_message(roles[i].c_str(), placeholder(i)));
  std::string text;
  try {
    text = chat->render(conversation, /*add_generation_prompt=*/true);
  } catch (const InputError&) {
    return std::nullopt;
  }
  std::vector<std::string> pieces;
  for (size_t i = 0; i < roles.size(); ++i) {
    const size_t start = text.find(placeholder(i));
    if (start == std::string::npos || start != text.rfind(placeholder(i))) return std::nullopt;
    pieces.push_back(text.substr(0, start));
    text.erase(0, start + placeholder(i).size());
  }
  pieces.push_back(text);
  return pieces;
}

}  // namespace peftrun::gguf
