#include "data/formats/chat/message_reader.hpp"

#include <algorithm>
#include <cctype>
#include <map>

#include "core/error.hpp"
#include "core/ordered_json.hpp"
#include "data/formats/chat/message_keys.hpp"
#include "data/formats/chat/turn_flags.hpp"
#include "text/chat/chat_template.hpp"
#include "text/chat/reasoning.hpp"

namespace peftrun {
namespace {

constexpr const char* kLossKey = "peftrun loss";
constexpr const char* kCallsPlace = "has tool calls in JSON text";

bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::count(words, word) > 0;
}

// Null if the key is absent.
OrderedJson take(OrderedJson& object, const char* key) {
  const auto found = object.find(key);
  if (found == object.end()) return nullptr;
  OrderedJson value = std::move(*found);
  object.erase(found);
  return value;
}

std::string type_of(const OrderedJson& part) {
  const auto type = part.find("type");
  return type != part.end() && type->is_string() ? type->get<std::string>() : "";
}

class MessageReader {
 public:
  explicit MessageReader(const EncodingRules& rules) : rules_(rules) {}

  OrderedJson read(OrderedJson given) {
    if (!given.is_object())
      throw InputError(R"(is not an object; write it as {{"role": ..., "content": ...}})");
    read_keys(std::move(given));
    const bool is_call_turn = read_role();
    read_calls(take(message_, "tool_calls"));
    if (calls_.empty() || !repeats_call(message_.value("function_call", OrderedJson())))
      read_calls(message_.value("function_call", OrderedJson()));
    message_.erase("function_call");
    if (is_call_turn) read_calls(std::exchange(message_["content"], ""));
    if (is_call_turn && calls_.empty())
      throw InputError(R"(has no tool call; write it as {{"name": ..., "arguments": ...}})");
    if (const OrderedJson refusal = message_.value("refusal", OrderedJson());
        refusal.is_string() && !is_blank(refusal) && is_blank(message_.value("content", OrderedJson())))
      message_["content"] = take(message_, "refusal");

    const bool has_content = message_.contains("content");
    if (has_content) read_content(message_["content"]);
    const bool has_reasoning = read_reasoning();
    if (!has_content && calls_.empty() && !has_reasoning)
      throw InputError("has no 'content' or 'value'; add one, or remove the message");
    if (!has_content) message_["content"] = "";
    if (!calls_.empty()) message_["tool_calls"] = std::move(calls_);

    const TurnLoss loss = read_turn_loss(message_, parts_);
    if (loss.is_trained) message_[kLossKey]["is_trained"] = *loss.is_trained;
    for (const auto& [begin, end] : loss.masked) message_[kLossKey]["masked"].push_back({begin, end});
    return std::move(message_);
  }

 private:
  bool template_mentions(std::string_view word) const {
    return rules_.chat_template != nullptr && rules_.chat_template->mentions(word);
  }

  // The members that say something: as in transformers, a null counts as absent. Those that data.ignore names
  // go too, unless `keeps` them.
  OrderedJson members(OrderedJson object, std::initializer_list<std::string_view> keeps) const {
    OrderedJson kept = OrderedJson::object();
    for (const auto& [key, value] : object.items()) {
      if (value.is_null() || (!is_among(key, keeps) && is_ignored_by_name(rules_, key))) continue;
      if (is_media_name(key) && !is_blank(value))
        throw InputError("has '{0}', but only text can be trained on; to go without, set data.ignore: [{0}]",
                         key);
      kept.get_ref<OrderedJson::object_t&>().emplace_back(key, std::move(value));
    }
    return kept;
  }

  // `rest` is what nothing has read of a part or a call.
  void refuse_rest(const OrderedJson& rest, std::string_view owner, bool template_sees_it) const {
    for (const auto& [key, value] : rest.items()) {
      if (is_blank(value) || is_metadata_key(key) || is_ignored(rules_, key)) continue;
      if (template_sees_it ? is_among(key, {"function", "arguments"}) || template_mentions(key)
                           : is_flag_key(key) && !value.is_structured())
        continue;
      throw InputError(
          "has {1} with the key '{0}', which nothing reads; to go without, set data.ignore: [{0}]", key,
          owner);
    }
  }

  void read_keys(OrderedJson given) {
    given = members(std::move(given), {"role", "from", "content", "value"});
    const char* const role = given.contains("role") ? "role" : "from";
    const char* const content = given.contains("content") ? "content" : "value";
    const OrderedJson who = given.value(role, OrderedJson());
    const OrderedJson said = given.value(content, OrderedJson());
    for (const auto& [key, value] : given.items()) {
      // A key that repeats the role or the content says nothing more.
      const bool is_own = key == role || key == content || text::is_reasoning_key(key);
      const bool repeats =
          !is_own && !value.is_number() && !value.is_boolean() && (value == who || value == said);
      if (repeats && (key == "value" || !template_mentions(key))) continue;
      const std::string name = key == role ? "role" : (key == content ? "content" : key);
      message_.get_ref<OrderedJson::object_t&>().emplace_back(name, std::move(value));
    }
    if (is_media_name(type_of(message_)))
      throw InputError(R"(is of type "{}", but only text can be trained on; remove it)", type_of(message_));
  }

  // True for a turn whose content is a call, as in ShareGPT and ms-swift.
  bool read_role() {
    static const std::map<std::string, std::string> roles{
        {"user", "user"},           {"human", "user"},
        {"assistant", "assistant"}, {"gpt", "assistant"},
        {"chatgpt", "assistant"},   {"bot", "assistant"},
        {"model", "assistant"},     {"function_call", "assistant"},
        {"tool_call", "assistant"}, {"system", "system"},
        {"tool", "tool"},           {"observation", "tool"},
        {"function", "tool"},       {"function_response", "tool"},
        {"tool_response", "tool"}};
    if (!message_.value("role", OrderedJson()).is_string())
      throw InputError("has no 'role' or 'from' that is text; add one");
    std::string lower = message_["role"].get<std::string>();
    for (char& letter : lower) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    const bool is_old_template =
        template_mentions("function") && !template_mentions("tool") && !template_mentions("tool_calls");
    const auto found = roles.find(lower);
    if (found != roles.end() && (lower != "function" || !is_old_template)) message_["role"] = found->second;
    return lower == "function_call" || lower == "tool_call";
  }

  void read_content(OrderedJson& content) {
    if (content.is_number()) content = content.dump();
    const auto is_part = [](const OrderedJson& part) {
      return is_among(type_of(part), {"text", "input_text", "output_text", "image", "image_url",
                                      "input_image", "audio", "input_audio", "video"});
    };
    if (is_part(content)) content = OrderedJson::array({std::move(content)});
    // A tool's result may be any JSON, which the template then prints in its own way.
    const bool has_parts = content.is_array() && std::ranges::any_of(content, is_part);
    if (content.is_string() || (message_["role"] == "tool" && !has_parts)) return;
    if (!content.is_array())
      throw InputError("has content that is neither text nor a list of parts; give it as text");
    std::string joined;
    for (OrderedJson& part : content)
      read_part(part.is_string() ? OrderedJson{{"text", part}} : std::move(part), joined);
    content = std::move(joined);
  }

  void read_part(OrderedJson part, std::string& joined) {
    if (!part.is_object())
      throw InputError("has a part of type {}; only text can be trained on", part.type_name());
    const std::string type = type_of(part);
    const bool is_text = is_among(type, {"", "text", "input_text", "output_text", "refusal"});
    const bool is_call = is_among(type, {"tool_call", "tool_use"});
    if (!is_text && is_ignored_by_name(rules_, type)) return;
    if (!is_text && !is_call && !text::is_reasoning_key(type)) {
      throw InputError(
          R"(has a part of type "{0}"; only text can be trained on; to go without, set data.ignore: [{0}])",
          type);
    }
    part = members(std::move(part), {"type", "text", "value", "content", "id", "name"});
    const std::optional<bool> flag = read_flag(part);
    if (!is_text && flag && flag != read_flag(message_).value_or(true))
      throw InputError(
          R"(has a loss flag on a part of type "{}", but only text has its own; put it on the message)",
          type);
    if (is_call && part.contains("name")) {
      part.erase("type");
      return read_calls(std::move(part));
    }
    if (part.empty()) return;
    OrderedJson said;
    for (const char* const key : {"text", "value", "content", type.c_str()}) {
      if (part.contains(key) && is_blank(said)) said = take(part, key);
    }
    refuse_rest(part, "a part", false);
    if (is_call) return read_calls(std::move(said));
    if (said.is_array() && !is_text) {  // Mistral's reasoning has parts of its own.
      MessageReader inner(rules_);
      inner.read_content(said);
    }
    if (said.is_number()) said = said.dump();
    if (!said.is_string())
      throw InputError(R"(has a part without text; write it as {{"type": "text", "text": ...}})");
    const auto& string = said.get_ref<const std::string&>();
    if (is_text) parts_.push_back({{joined.size(), joined.size() + string.size()}, flag});
    (is_text ? joined : reasoning_) += string;
  }

  // A template gets one reasoning under several names, so the message may have only one.
  bool read_reasoning() {
    for (const char* const key : text::kReasoningKeys) {
      const auto given = message_.find(key);
      if (given == message_.end() || is_blank(*given)) continue;
      if (rules_.reasoning == Reasoning::kDrop) return true;
      if (!given->is_string() || (!reasoning_.empty() && *given != reasoning_)) {
        throw InputError("has a '{0}' that {1}; correct it, or set data.ignore: [{0}]", key,
                         given->is_string() ? "differs from its other reasoning" : "is not text");
      }
      reasoning_ = given->get<std::string>();
    }
    if (reasoning_.empty()) return false;
    for (const char* const key : text::kReasoningKeys) {
      if (message_.contains(key)) message_[key] = reasoning_;
    }
    message_["reasoning_content"] = reasoning_;
    return true;
  }

  bool repeats_call(const OrderedJson& function) const {
    return std::ranges::any_of(calls_, [&](const OrderedJson& call) {
      return Json(call.value("function", call)) == Json(function);
    });
  }

  void read_calls(OrderedJson calls) {
    if (is_blank(calls)) return;
    calls = unwrapped(std::move(calls), kCallsPlace);
    if (calls.is_object()) calls = OrderedJson::array({std::move(calls)});
    if (!calls.is_array())
      throw InputError(
          R"(has tool calls that are not JSON; give a list of {{"name": ..., "arguments": ...}})");
    for (OrderedJson& call : calls) calls_.push_back(read_call(unwrapped(std::move(call), kCallsPlace)));
  }

  OrderedJson read_call(OrderedJson call) const {
    const auto cleaned = [&](OrderedJson object) {
      return object.is_object()
                 ? members(std::move(object), {"id", "type", "function", "name", "arguments", "input"})
                 : OrderedJson::object();
    };
    call = cleaned(std::move(call));
    const bool is_wrapped = call.contains("function");
    OrderedJson function = is_wrapped ? cleaned(call["function"]) : call;
    if (!function.value("name", OrderedJson()).is_string())
      throw InputError(R"(has a tool call without a name; write it as {{"name": ..., "arguments": ...}})");
    // Llama's, LangChain's and Anthropic's names.
    for (const char* const key : {"parameters", "args", "input"}) {
      if (function.contains("arguments") || !function.contains(key)) continue;
      OrderedJson arguments = take(function, key);
      function["arguments"] = std::move(arguments);
    }
    if (!function.contains("arguments")) function["arguments"] = OrderedJson::object();
    refuse_rest(function, "a tool call", true);
    if (is_wrapped) {
      refuse_rest(call, "a tool call", true);
    } else if (!template_mentions("function")) {
      return function;
    } else {
      call = {{"type", "function"}, {"function", nullptr}};
      if (function.contains("id")) call["id"] = take(function, "id");
    }
    call["function"] = std::move(function);
    return call;
  }

  const EncodingRules& rules_;
  OrderedJson message_ = OrderedJson::object();
  OrderedJson calls_ = OrderedJson::array();
  std::string reasoning_;
  std::vector<FlaggedText> parts_;
};

}  // namespace

OrderedJson read_message(OrderedJson given, const EncodingRules& rules) {
  return MessageReader(rules).read(std::move(given));
}

TurnLoss take_turn_loss(OrderedJson& message) {
  TurnLoss loss;
  OrderedJson kept = take(message, kLossKey);
  if (kept.is_null()) return loss;
  if (kept.contains("is_trained")) loss.is_trained = kept["is_trained"].get<bool>();
  for (const OrderedJson& span : kept["masked"])
    loss.masked.push_back({span[0].get<size_t>(), span[1].get<size_t>()});
  return loss;
}

bool absorb_calls(OrderedJson& answer, const OrderedJson& next) {
  const auto is_call_or_same = [&](const auto& member) {
    return member.key() == "content" || member.key() == "tool_calls" ||
           answer.value(member.key(), OrderedJson()) == member.value();
  };
  if (!next.contains("tool_calls") || answer.contains(kLossKey) != next.contains(kLossKey)) return false;
  for (const auto& member : next.items()) {
    if (!is_call_or_same(member)) return false;
  }
  for (const OrderedJson& call : next["tool_calls"]) answer["tool_calls"].push_back(call);
  return true;
}

OrderedJson unwrapped(OrderedJson value, const std::string& place) {
  if (!value.is_string()) return value;
  const auto& spelled = value.get_ref<const std::string&>();
  if (!Json::accept(spelled)) return value;
  const Json parsed = parse_json(spelled, place);
  return parsed.is_structured() ? in_written_order(parsed, spelled, place) : value;
}

}  // namespace peftrun
