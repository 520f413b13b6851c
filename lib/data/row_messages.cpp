#include "data/row_messages.hpp"

#include <algorithm>
#include <cctype>
#include <map>

#include "core/error.hpp"
#include "core/ordered_json.hpp"
#include "data/row.hpp"
#include "text/chat_template.hpp"

namespace peftrun {
namespace {

// Tables hold lists and objects as JSON text.
OrderedJson unwrapped(OrderedJson value, const Row& row) {
  if (!value.is_string()) return value;
  const auto& spelled = value.get_ref<const std::string&>();
  if (!Json::accept(spelled)) return value;
  const std::string place = row.place() + ": the JSON in a text field";
  const Json parsed = parse_json(spelled, place);
  return parsed.is_structured() ? in_written_order(parsed, spelled, place) : value;
}

std::string usual_role(const std::string& role) {
  static const std::map<std::string, std::string> roles{
      {"user", "user"},         {"human", "user"},       {"assistant", "assistant"},   {"gpt", "assistant"},
      {"chatgpt", "assistant"}, {"bot", "assistant"},    {"model", "assistant"},       {"system", "system"},
      {"tool", "tool"},         {"observation", "tool"}, {"function_response", "tool"}};
  std::string lower = role;
  for (char& letter : lower) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  const auto found = roles.find(lower);
  return found == roles.end() ? role : found->second;
}

class MessageReader {
 public:
  MessageReader(const Row& row, const std::string& field, const EncodingRules& rules)
      : row_(row), field_(field), chat_(rules.chat_template) {}

  OrderedJson read(OrderedJson given) {
    ++number_;
    if (!given.is_object()) fail(R"(is not an object; write it as {"role": ..., "content": ...})");
    const bool is_share_gpt = given.value("role", OrderedJson()).is_null();
    // As in transformers, a null counts as absent.
    OrderedJson message = OrderedJson::object();
    for (const auto& [key, value] : given.items()) {
      if (value.is_null()) continue;
      const bool is_renamed = is_share_gpt && (key == "from" || key == "value");
      message[!is_renamed ? key : (key == "from" ? "role" : "content")] = std::move(value);
    }
    if (!message.value("role", OrderedJson()).is_string())
      fail("has no 'role' or 'from' that is text; add one");
    message["role"] = usual_role(message["role"].get<std::string>());
    read_calls(message);
    if (message.contains("content")) {
      read_content(message["content"], message["role"] == "tool");
    } else if (!message.contains("tool_calls")) {
      fail("has no 'content' or 'value'; add one, or remove the message");
    }
    const auto weight = message.find("weight");
    if (weight != message.end() && *weight != 0 && *weight != 1)
      fail("has a 'weight' other than 0 or 1, which is not supported");
    return message;
  }

 private:
  [[noreturn]] void fail(std::string_view problem) const {
    row_.fail(fmt::format("message {} of field {} {}", number_, row_.describe(field_), problem));
  }

  // A tool's result may be any JSON, which the template then prints in its own way.
  void read_content(OrderedJson& content, bool is_result) const {
    if (content.is_number()) content = content.dump();
    const auto is_part = [](const OrderedJson& part) {
      return part.is_object() && part.value("type", OrderedJson()) == "text";
    };
    if (content.is_string() || (is_result && !(content.is_array() && std::ranges::any_of(content, is_part))))
      return;
    if (!content.is_array()) fail("has content that is neither text nor a list of parts; give it as text");
    std::string joined;
    for (const OrderedJson& part : content) {
      const OrderedJson text = part.is_object() ? part.value("text", OrderedJson()) : part;
      if (!text.is_string()) {
        fail(fmt::format("has a part of type {}; only text can be trained on",
                         part.is_object() ? part.value("type", OrderedJson()).dump() : part.type_name()));
      }
      joined += text.get_ref<const std::string&>();
    }
    content = std::move(joined);
  }

  void read_calls(OrderedJson& message) const {
    OrderedJson calls =
        unwrapped(message.value("tool_calls", message.value("function_call", OrderedJson::array())), row_);
    if (message["role"] == "function_call") {  // ShareGPT gives a call a turn of its own.
      calls = unwrapped(std::exchange(message["content"], ""), row_);
      message["role"] = "assistant";
    }
    message.erase("function_call");
    if (calls.is_object()) calls = OrderedJson::array({calls});
    if (!calls.is_array())
      fail(R"(has tool calls that are not JSON; give a list of {"name": ..., "arguments": ...})");
    for (OrderedJson& call : calls) {
      const OrderedJson function = call.is_object() ? call.value("function", call) : call;
      if (!function.is_object() || !function.value("name", OrderedJson()).is_string())
        fail(R"(has a tool call without a name; write it as {"name": ..., "arguments": ...})");
      if (call.contains("function") || chat_ == nullptr || !chat_->mentions("function")) continue;
      call = {{"type", "function"}, {"function", function}};
      if (function.contains("id")) {
        call["id"] = function["id"];
        call["function"].erase("id");
      }
    }
    if (calls.empty()) {
      message.erase("tool_calls");
    } else {
      message["tool_calls"] = std::move(calls);
    }
  }

  const Row& row_;
  const std::string& field_;
  const ChatTemplate* chat_;
  size_t number_ = 0;
};

// Null if the field is absent or empty.
OrderedJson read_structure(const Row& row, const std::string& field, bool is_list) {
  if (!row.has(field)) return nullptr;
  OrderedJson value = read_json(row, field);
  if (is_empty_text(value) || value.empty()) return nullptr;
  if (is_list ? value.is_array() && std::ranges::all_of(value, &OrderedJson::is_object) : value.is_object())
    return value;
  row.fail(fmt::format("field {} is not {}; correct it, or remove it", row.describe(field),
                       is_list ? "a list of objects" : "an object"));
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
  MessageReader reader(row, field, rules);
  Messages messages;
  for (OrderedJson& message : list) messages.push_back(reader.read(std::move(message)));
  return messages;
}

bool holds_messages(const Row& row, const std::string& field) {
  const Json* value = row.find(field);
  if (value == nullptr || !value->is_string()) return value != nullptr && value->is_structured();
  if (!value->get_ref<const std::string&>().starts_with("[{")) return false;
  // An answer may well be JSON, so text counts only if it is plainly a conversation.
  const OrderedJson list = unwrapped(value->get<std::string>(), row);
  return list.is_array() && std::ranges::all_of(list, [](const OrderedJson& item) {
           return (item.contains("role") && item.contains("content")) ||
                  (item.contains("from") && item.contains("value"));
         });
}

Conversation make_conversation(const Row& row, const EncodingRules& rules, Messages messages) {
  const std::string system = row.has("system") ? row.text("system") : "";
  if ((!system.empty() || rules.empty_system) && messages.front()["role"] != "system")
    messages.insert(messages.begin(), make_message("system", system));
  Conversation conversation{std::move(messages)};
  if (OrderedJson arguments = read_structure(row, "chat_template_kwargs", false); !arguments.is_null()) {
    for (const auto& [name, value] : arguments.items()) {
      if (!value.is_null()) conversation.variables[name] = std::move(value);
    }
  }
  for (const char* const field : {"tools", "documents"}) {
    if (OrderedJson list = read_structure(row, field, true); !list.is_null())
      conversation.variables[field] = std::move(list);
  }
  return conversation;
}

bool is_empty_text(const OrderedJson& value) {
  return value.is_string() && value.get_ref<const std::string&>().empty();
}

}  // namespace peftrun
