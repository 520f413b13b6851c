#include "data/formats/chat/render_checks.hpp"

#include <set>

#include "core/error.hpp"
#include "data/formats/chat/message_keys.hpp"
#include "data/formats/chat/turn_flags.hpp"
#include "data/formats/row.hpp"
#include "text/chat/chat_template.hpp"
#include "text/chat/conversation.hpp"
#include "text/chat/reasoning.hpp"

namespace peftrun {
namespace {

using Kind = Omission::Kind;

[[noreturn]] void fail_for_template(const Row& row, std::string_view what, std::string_view setting) {
  row.fail(
      fmt::format("the chat template leaves out {}; set tokenizer.chat_template to one that prints it, or to "
                  "go without, set {}",
                  what, setting));
}

std::string ignoring(std::string_view name) { return fmt::format("data.ignore: [{}]", name); }

void check_omission(const Row& row, const EncodingRules& rules, const Conversation& conversation,
                    const Omission& omission) {
  const OrderedJson& message = conversation.messages[omission.message];
  const auto& role = message["role"].get_ref<const std::string&>();
  const std::string which = fmt::format("message {}{}", omission.message + 1,
                                        omission.is_history ? ", since other messages follow it" : "");
  const std::string excerpt = Json(omission.excerpt).dump();
  if (omission.kind == Kind::kArguments) return;
  if (omission.kind == Kind::kCall) fail_for_template(row, "a tool call of " + which, ignoring("tool_calls"));
  if (omission.kind == Kind::kReasoning && rules.reasoning == Reasoning::kKeep)
    fail_for_template(row, fmt::format("the reasoning {} of {}", excerpt, which), "data.reasoning: drop");
  if (omission.kind == Kind::kMessage) {
    if (is_ignored_by_name(rules, role)) return;
    fail_for_template(row, fmt::format("{}, whose role is {}", which, role), ignoring(role));
  }
  if (is_ignored_by_name(rules, "content")) return;
  fail_for_template(row,
                    fmt::format("the text {} of {}{}", excerpt, which,
                                message.contains("tool_calls") ? ", beside a tool call" : ""),
                    ignoring("content"));
}

// A switch that the template names may rightly change nothing, but text that it reads does.
bool is_switch(const OrderedJson& value) { return value.is_boolean() || value.is_number(); }

bool shapes_render(const std::string& key, Conversation conversation, const ChatTemplate& chat) {
  const std::string whole = chat.render(conversation, /*add_generation_prompt=*/false);
  for (OrderedJson& message : conversation.messages) message.erase(key);
  try {
    return chat.render(conversation, /*add_generation_prompt=*/false) != whole;
  } catch (const InputError&) {
    return true;
  }
}

void check_keys(const Row& row, const EncodingRules& rules, const Conversation& conversation) {
  const ChatTemplate& chat = *rules.chat_template;
  std::set<std::string> read;
  for (size_t i = 0; i < conversation.messages.size(); ++i) {
    for (const auto& [key, value] : conversation.messages[i].items()) {
      const bool is_known = key == "role" || key == "content" || key == "tool_calls" ||
                            text::is_reasoning_key(key) || is_flag_key(key) || is_metadata_key(key);
      if (is_known || is_blank(value) || is_ignored(rules, key) || !read.insert(key).second) continue;
      if (chat.mentions(key) && (is_switch(value) || shapes_render(key, conversation, chat))) continue;
      row.fail(
          fmt::format("message {1} has the key '{0}', which the chat template does not read; move its text "
                      "into the content, or to go without, set data.ignore: [{0}]",
                      key, i + 1));
    }
  }
}

void check_variables(const Row& row, const EncodingRules& rules, const Conversation& conversation,
                     const RenderedChat& rendered) {
  for (const auto& [name, value] : conversation.variables.items()) {
    if (is_blank(value) || is_switch(value) || is_ignored_by_name(rules, name)) continue;
    if (name == "tools" || name == "documents") {
      if (!(name == "tools" ? rendered.shows_tools : rendered.shows_documents))
        fail_for_template(row, fmt::format("the row's list of {}", name), ignoring(name));
    } else if (!rules.chat_template->mentions(name) && !is_ignored(rules, name)) {
      fail_for_template(row, fmt::format("'{}' of the row's chat_template_kwargs", name), ignoring(name));
    }
  }
}

}  // namespace

std::string_view check_render(const Row& row, const EncodingRules& rules, const Conversation& conversation,
                              const RenderedChat& rendered, const std::vector<bool>& is_trained) {
  std::string_view caution;
  size_t last_answer = 0;
  for (size_t i = 0; i < is_trained.size(); ++i) {
    if (!is_trained[i] || !conversation.is_answer(i)) continue;
    last_answer = i;
    const OrderedJson& answer = conversation.messages[i];
    if (rendered.turns[i].is_open) {
      caution =
          "with an answer that the chat template closes with no token, so the model does not learn to stop "
          "there";
    } else if (caution.empty() && is_blank(answer["content"]) && !answer.contains("tool_calls")) {
      caution = "with an empty answer, which teaches the model to stop at once";
    }
  }
  for (const Omission& omission : rendered.omissions) {
    if (!omission.is_history || (omission.message == last_answer && is_trained[last_answer])) {
      check_omission(row, rules, conversation, omission);
    } else if (caution.empty() && is_trained[omission.message]) {
      caution =
          "with reasoning in earlier answers, which the chat template removes by design; to learn it, end a "
          "row at each answer";
    }
    if (omission.kind == Kind::kArguments)
      caution = "with a tool call whose arguments the chat template leaves out";
  }
  check_variables(row, rules, conversation, rendered);
  check_keys(row, rules, conversation);
  return caution;
}

}  // namespace peftrun
