#include "data/formats/chat/chat_fitting.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <set>

#include "data/formats/chat/message_keys.hpp"
#include "text/chat/chat_template.hpp"
#include "text/chat/reasoning.hpp"
#include "text/tokenizer/tokenizer.hpp"
#include "text/unicode.hpp"

namespace peftrun {
namespace {

// `cuts` are ascending. The masks move with the text.
void cut_out(std::string& content, const std::vector<Span>& cuts, TurnLoss& loss) {
  if (cuts.empty()) return;
  std::string rest;
  std::vector<size_t> lands;  // Where each cut is in `rest`.
  size_t from = 0;
  for (const Span cut : cuts) {
    rest.append(content, from, cut.begin - from);
    lands.push_back(rest.size());
    from = cut.end;
  }
  content = rest.append(content, from);
  const auto moved = [&](size_t at) {
    const auto past =
        static_cast<size_t>(std::ranges::upper_bound(cuts, at, {}, &Span::begin) - cuts.begin());
    return past == 0 ? at : lands[past - 1] + std::max(at, cuts[past - 1].end) - cuts[past - 1].end;
  };
  for (Span& span : loss.masked) span = {moved(span.begin), moved(span.end)};
  std::erase_if(loss.masked, [](Span span) { return span.begin == span.end; });
}

// Where the text ends without any of `tokens` at its end.
size_t size_without(std::string_view content, const std::vector<std::string>& tokens) {
  while (true) {
    const std::string_view visible =
        content.substr(0, text::skip_white_space_backward(content, content.size()));
    const auto token =
        std::ranges::find_if(tokens, [&](const std::string& each) { return visible.ends_with(each); });
    if (token == tokens.end()) return content.size();
    content = visible.substr(0, visible.size() - token->size());
  }
}

// What would end an answer before the template does.
std::vector<std::string> end_tokens(const TemplateNeeds& needs, const Tokenizer* tokenizer) {
  std::vector<std::string> tokens;
  const std::string& end = needs.own_end;
  // A full stop may well be both the answer's and the template's.
  if (end.ends_with('>') || (end.starts_with('[') && end.ends_with(']'))) tokens.push_back(end);
  if (const size_t last = end.rfind('<'); !tokens.empty() && last != std::string::npos)
    tokens.push_back(end.substr(last));
  if (tokens.empty() || tokenizer == nullptr) return tokens;
  const auto eos = tokenizer->special_tokens().find("eos_token");
  if (eos != tokenizer->special_tokens().end() && !eos->second.empty()) tokens.push_back(eos->second);
  return tokens;
}

// A result goes with the call of its id, else with the first open one of its name, else with the first.
void give_call_ids(std::vector<OrderedJson>& messages) {
  constexpr int kReach = 256;  // Of the search among open calls, which keeps the work linear.
  const auto member = [](const OrderedJson& object, const char* key) {
    return object.value(key, OrderedJson());
  };
  std::set<OrderedJson> given;
  for (const OrderedJson& message : messages) {
    if (!message.contains("tool_calls")) continue;
    for (const OrderedJson& call : message["tool_calls"]) given.insert(member(call, "id"));
  }
  std::deque<OrderedJson*> open;
  int made = 0;
  for (OrderedJson& message : messages) {
    if (message.contains("tool_calls")) {
      open.clear();
      for (OrderedJson& call : message["tool_calls"]) {
        open.push_back(&call);
        // Mistral takes only nine letters and digits.
        while (is_blank(member(call, "id"))) {
          if (const std::string id = fmt::format("call{:05}", ++made); !given.contains(id)) call["id"] = id;
        }
      }
    }
    if (message["role"] != "tool" || open.empty()) continue;
    const OrderedJson id = message.value("tool_call_id", member(message, "call_id"));
    const auto end = open.begin() + std::min<int64_t>(kReach, std::ssize(open));
    auto call = std::find_if(open.begin(), end, [&](const OrderedJson* each) { return (*each)["id"] == id; });
    if (call == end) {
      call = std::find_if(open.begin(), end, [&](const OrderedJson* each) {
        return (each->contains("function") ? (*each)["function"] : *each)["name"] == member(message, "name");
      });
    }
    if (call == end) call = open.begin();
    OrderedJson& call_id = (**call)["id"];
    if (is_blank(id)) message["tool_call_id"] = call_id;
    if (!is_blank(id) && !given.contains(call_id)) call_id = id;
    open.erase(call);
  }
}

}  // namespace

void fit_conversation(Conversation& conversation, const EncodingRules& rules) {
  const ChatTemplate* chat = rules.chat_template;
  if (chat == nullptr) return;
  const TemplateNeeds needs = chat->needs(conversation);
  const std::vector<std::string> ends = end_tokens(needs, rules.tokenizer);
  const bool drops_reasoning = rules.reasoning == Reasoning::kDrop;
  bool has_calls = false;
  for (size_t i = 0; i < conversation.messages.size(); ++i) {
    OrderedJson& message = conversation.messages[i];
    for (const char* const key : text::kReasoningKeys) {
      if (drops_reasoning) message.erase(key);
    }
    has_calls = has_calls || message.contains("tool_calls");
    if (!message["content"].is_string()) continue;
    auto& content = message["content"].get_ref<std::string&>();
    TurnLoss& loss = conversation.losses[i];
    if (!needs.own_bos.empty() && content.starts_with(needs.own_bos) && message["role"] != "tool")
      cut_out(content, {{0, needs.own_bos.size()}}, loss);
    if (!conversation.is_answer(i)) continue;
    if (drops_reasoning) cut_out(content, text::find_reasoning(content), loss);
    if (const size_t size = size_without(content, ends); size < content.size())
      cut_out(content, {{size, content.size()}}, loss);
    if (needs.null_beside_calls && content.empty() && message.contains("tool_calls"))
      message["content"] = nullptr;
  }
  if (has_calls && (chat->mentions("id") || chat->mentions("tool_call_id")))
    give_call_ids(conversation.messages);
  if (needs.wrapped_tools && conversation.variables.contains("tools")) {
    for (OrderedJson& tool : conversation.variables["tools"]) tool = wrapped_tool(std::move(tool));
  }
}

OrderedJson wrapped_tool(OrderedJson tool) {
  if (!tool.contains("name") || tool.contains("function")) return tool;
  if (tool.value("type", OrderedJson()) == "function") tool.erase("type");
  return {{"type", "function"}, {"function", std::move(tool)}};
}

}  // namespace peftrun
