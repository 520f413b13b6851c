#include "data/formats/chat/row_messages.hpp"

#include <algorithm>
#include <cstring>
#include <set>

#include "core/error.hpp"
#include "data/formats/chat/chat_fitting.hpp"
#include "data/formats/chat/message_keys.hpp"
#include "data/formats/chat/message_reader.hpp"
#include "data/formats/row.hpp"
#include "text/unicode.hpp"

namespace peftrun {
namespace {

OrderedJson unwrapped(OrderedJson value, const Row& row) {
  if (!value.is_string()) return value;
  return peftrun::unwrapped(std::move(value), row.place() + ": the JSON in a text field");
}

// Null if the field is absent, empty or ignored.
OrderedJson read_structure(const Row& row, const EncodingRules& rules, const std::string& field,
                           bool is_list) {
  if (is_ignored_by_name(rules, field) || !row.has(field)) return nullptr;
  OrderedJson value = read_json(row, field);
  if (is_blank(value)) return nullptr;
  if (is_list && value.is_array()) {
    for (OrderedJson& item : value) item = unwrapped(std::move(item), row);
  }
  if (is_list ? value.is_array() && std::ranges::all_of(value, &OrderedJson::is_object) : value.is_object())
    return value;
  row.fail(fmt::format("field {} is not {}; correct it, or remove it", row.describe(field),
                       is_list ? "a list of objects" : "an object"));
}

void add_system(const Row& row, const EncodingRules& rules, Messages& messages) {
  const std::string system =
      !is_ignored_by_name(rules, "system") && row.has("system") ? row.text("system") : "";
  OrderedJson& first = messages.front();
  if (first["role"] != "system") {
    if (!system.empty() || rules.empty_system)
      messages.insert(messages.begin(), make_message("system", system));
  } else if (is_blank(first["content"])) {
    first["content"] = system;
  } else if (!holds_text(first, system) && !is_ignored(rules, "system")) {
    row.fail(fmt::format(
        "field {} differs from the system message that the conversation starts with; remove one, or to use "
        "the message, set data.ignore: [system]",
        row.describe("system")));
  }
}

}  // namespace

OrderedJson make_message(const char* role, const std::string& content) {
  return {{"role", role}, {"content", content}};
}

OrderedJson read_json(const Row& row, const std::string& field) { return unwrapped(row.json(field), row); }

Messages read_messages(const Row& row, const std::string& field, const EncodingRules& rules) {
  OrderedJson list = read_json(row, field);
  if (list.is_object()) list = OrderedJson::array({std::move(list)});
  if (!list.is_array() || list.empty()) {
    row.fail(fmt::format(
        R"(field {} holds no messages; give a list such as [{{"role": "user", "content": "Hi"}}])",
        row.describe(field)));
  }
  Messages messages;
  for (size_t i = 0; i < list.size(); ++i) {
    try {
      const bool is_call_turn = list[i].is_object() && list[i].value("role", OrderedJson()) == "tool_call";
      OrderedJson message = read_message(std::move(list[i]), rules);
      if (!is_call_turn || messages.empty() || !absorb_calls(messages.back(), message))
        messages.push_back(std::move(message));
    } catch (const InputError& error) {
      row.fail(fmt::format("message {} of field {} {}", i + 1, row.describe(field), error.what()));
    }
  }
  return messages;
}

bool holds_messages(const Row& row, const std::string& field) {
  const Json* value = row.find(field);
  if (value == nullptr || !value->is_string()) return value != nullptr && value->is_structured();
  const std::string_view spelled = value->get_ref<const std::string&>();
  if (!spelled.substr(text::skip_white_space(spelled, 0)).starts_with('[')) return false;
  return is_conversation(Json(unwrapped(value->get<std::string>(), row)));
}

OrderedJson read_tools(const Row& row, const EncodingRules& rules) {
  if (is_ignored_by_name(rules, "tools")) return nullptr;
  OrderedJson tools = read_structure(row, rules, "tools", true);
  const auto name_of = [](const OrderedJson& tool) {
    const OrderedJson& function = tool.contains("function") ? tool["function"] : tool;
    return function.contains("name") ? function["name"] : function;
  };
  std::set<OrderedJson> names;
  for (const OrderedJson& tool : tools) names.insert(name_of(tool));
  for (OrderedJson& function : read_structure(row, rules, "functions", true)) {
    if (!names.contains(name_of(function))) tools.push_back(wrapped_tool(std::move(function)));
  }
  return tools;
}

Conversation make_conversation(const Row& row, const EncodingRules& rules, Messages messages) {
  add_system(row, rules, messages);
  Conversation conversation{std::move(messages)};
  for (OrderedJson& message : conversation.messages) conversation.losses.push_back(take_turn_loss(message));
  OrderedJson variables = read_structure(row, rules, "chat_template_kwargs", false);
  if (OrderedJson tools = read_tools(row, rules); !tools.is_null()) variables["tools"] = std::move(tools);
  if (OrderedJson documents = read_structure(row, rules, "documents", true); !documents.is_null())
    variables["documents"] = std::move(documents);
  for (const auto& [name, value] : variables.items()) {
    if (!value.is_null() && !is_ignored_by_name(rules, name)) conversation.variables[name] = std::move(value);
  }
  fit_conversation(conversation, rules);
  return conversation;
}

bool holds_text(const OrderedJson& message, std::string_view text) {
  text.remove_prefix(text::skip_white_space(text, 0));
  text = text.substr(0, text::skip_white_space_backward(text, text.size()));
  const OrderedJson& content = message["content"];
  if (!content.is_string()) return false;
  const auto& said = content.get_ref<const std::string&>();
  return ::memmem(said.data(), said.size(), text.data(), text.size()) != nullptr;  // Linear, unlike find.
}

bool is_empty_text(const OrderedJson& value) {
  return value.is_string() && value.get_ref<const std::string&>().empty();
}

}  // namespace peftrun
