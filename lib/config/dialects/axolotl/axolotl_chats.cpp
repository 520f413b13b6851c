#include "config/dialects/axolotl/axolotl_chats.hpp"

#include <fmt/format.h>

#include "config/dialects/compose_text.hpp"

namespace peftrun::config {
namespace {

// A template gets a message's reasoning under both of these names.
constexpr std::string_view kTemplatesReasoning = "reasoning_content thinking";

// How an entry's messages spell their properties and roles.
class MessageSpelling {
 public:
  explicit MessageSpelling(Keys& entry)
      : role_(entry.text_or("message_field_role", "role")),
        content_(entry.text_or("message_field_content", "content")),
        reasoning_(entry.text_or("field_thinking", "reasoning_content")) {
    if (const Entry key = entry.take("template_thinking_key");
        key && !is_listed(key->text(), kTemplatesReasoning))
      refuse(*key, "give reasoning_content or thinking, and a template that reads it");
    if (const Entry given = entry.take("message_property_mappings")) {
      Keys properties = entry.inside(*given);
      role_ = properties.text_or("role", role_);
      content_ = properties.text_or("content", content_);
      reasoning_ = properties.text_or(kTemplatesReasoning, reasoning_);
      properties.finish();
    }
    const Entry roles = entry.take("roles");
    if (!roles) return;
    entry.inside(*roles);  // Refuses anything but a map.
    for (const Node& target : roles->node().children) {
      // The older ShareGPT entries speak of input and output.
      const std::string ours =
          target.name == "input" ? "user" : (target.name == "output" ? "assistant" : target.name);
      for (const std::string& theirs : texts_of(roles->child(target, ""))) {
        if (theirs != ours && !is_listed(fmt::format("{}:{}", theirs, ours), "human:user gpt:assistant"))
          roles_[theirs] = ours;
      }
    }
  }

  // Rows of OpenAI's or ShareGPT's form are read as they are.
  bool is_usual() const {
    return roles_.empty() && has_usual_reasoning() &&
           is_listed(role_ + ":" + content_, "role:content from:value");
  }

  // An expression for the role of the message `turn`.
  std::string role_of(std::string_view turn) const {
    const std::string spelled = fmt::format("({0}[{1}] or {0}['from'])", turn, quoted_text(role_));
    return roles_.empty() ? spelled : fmt::format("{0}.get({1}, {1})", roles_.dump(), spelled);
  }

  // A template that prints messages as JSON in the usual spelling. `given` is an expression for a list of
  // them or for one, and `chosen` picks from that list, `turns`. A `given` that is text prints `as_text`.
  std::string respelled(std::string_view given, std::string_view chosen, bool keeps_other_properties,
                        std::string_view as_text = "given") const {
    std::string others = keeps_other_properties ? "turn, " : "";
    if (keeps_other_properties && !has_usual_reasoning())
      others += fmt::format("reasoning_content=turn[{}] | default(none), ", quoted_text(reasoning_));
    const std::string message =
        fmt::format("dict({}role={}, content=turn[{}] | default(turn.value) | default(none)) | tojson",
                    others, role_of("turn"), quoted_text(content_));
    const std::string list = fmt::format(
        "{{% set turns = [given] if given is mapping else given %}}[{{% for turn in ({}) %}}{}{}{{% endfor "
        "%}}]",
        chosen, printed(message), printed("'' if loop.last else ','"));
    return fmt::format("{{% set given = {} %}}{}", given,
                       if_else("given is string or not given", printed(as_text), list));
  }

 private:
  bool has_usual_reasoning() const { return is_listed(reasoning_, "reasoning_content thinking reasoning"); }

  std::string role_;
  std::string content_;
  std::string reasoning_;
  Json roles_ = Json::object();
};

std::string messages_in(const std::string& field) {
  return row_field(field) + (field == "messages" ? " | default(conversations)" : "");
}

}  // namespace

OrderedJson axolotl_chat_rows(Keys& entry, const std::string& field) {
  const std::string messages = entry.text_or("field_messages", field);
  const std::string tools = entry.text_or("field_tools", "tools");
  const MessageSpelling spelling(entry);
  const bool drops_system = entry.flag("drop_system_message");
  if (spelling.is_usual() && !drops_system) {
    OrderedJson columns{{"messages", messages}};
    if (tools != "tools") columns["tools"] = tools;
    return {{"format", "chat"}, {"columns", columns}};
  }

  OrderedJson compose;
  if (drops_system) {
    // Only a system message that comes first is dropped, which is where the `system` field would stand.
    compose["messages"] = spelling.respelled(
        messages_in(messages),
        fmt::format("turns[1:] if {} == 'system' else turns", spelling.role_of("turns[0]")),
        /*keeps_other_properties=*/true,
        "raise_exception('drop_system_message needs the messages as a list, not as text') if given is string "
        "else given");
  } else {
    compose["messages"] = spelling.respelled(messages_in(messages), "turns", /*keeps_other_properties=*/true);
    compose["system"] = if_else("system", printed("system"));
  }
  compose["tools"] = if_else(
      row_field(tools), printed(fmt::format("{0} if {0} is string else {0} | tojson", row_field(tools))));
  return {{"format", "chat"}, {"compose", compose}};
}

// axolotl renders roles and contents alone, and of each side only the last message. It reads no other field.
OrderedJson axolotl_chat_pairs(Keys& entry, bool has_prompt) {
  const MessageSpelling spelling(entry);
  const auto side = [&](const std::string& name) { return row_field(entry.text_or("field_" + name, name)); };
  constexpr bool kKeepsOthers = false;
  const OrderedJson compose{
      {"prompt", has_prompt ? spelling.respelled(messages_in(entry.text_or("field_messages", "messages")),
                                                 "turns", kKeepsOthers)
                            : spelling.respelled(side("chosen"), "turns[:-1]", kKeepsOthers, "''")},
      {"chosen", spelling.respelled(side("chosen"), "turns[-1:]", kKeepsOthers)},
      {"rejected", spelling.respelled(side("rejected"), "turns[-1:]", kKeepsOthers)}};
  entry.pass_over(entry.peek("field_thinking"));
  entry.pass_over("field_messages field_tools drop_system_message");
  return {{"format", "chat"}, {"compose", compose}};
}

OrderedJson axolotl_argilla_pairs(Keys& entry) {
  const MessageSpelling spelling(entry);
  constexpr std::string_view kTurns =
      "([dict(role='system', content=system)] if system else []) + "
      "([dict(role='user', content=prompt)] if turns | length == 2 and prompt is string else turns[:-1])";
  OrderedJson compose{{"prompt", spelling.respelled("chosen", kTurns, /*keeps_other_properties=*/false)}};
  for (const char* side : {"chosen", "rejected"})
    compose[side] = spelling.respelled(side, "turns[-1:]", /*keeps_other_properties=*/true);
  return {{"format", "chat"}, {"compose", compose}};
}

}  // namespace peftrun::config
