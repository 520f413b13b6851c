#include "text/chat/chat_render.hpp"

#include <algorithm>
#include <limits>
#include <ranges>

#include "core/error.hpp"
#include "core/ordered_json.hpp"
#include "text/chat/reasoning.hpp"

namespace peftrun::text {
namespace {

using jinja::Value;
using Part = TracedText::Part;

constexpr int32_t kToolsLabel = std::numeric_limits<int32_t>::max();
constexpr int32_t kDocumentsLabel = kToolsLabel - 1;
constexpr int32_t kStandInLabel = kToolsLabel - 2;

// Text that holds no JSON object stays text.
OrderedJson parsed_arguments(const OrderedJson& arguments) {
  if (!arguments.is_string()) return arguments;
  const auto& spelled = arguments.get_ref<const std::string&>();
  if (!Json::accept(spelled)) return arguments;
  const Json parsed = parse_json(spelled, "a tool call's arguments");
  return parsed.is_object() ? in_written_order(parsed, spelled, "a tool call's arguments") : arguments;
}

// Templates differ in the name that they read reasoning under, so transformers gives it two.
void add_reasoning_aliases(jinja::Entries& message) {
  for (const char* const name : kReasoningKeys) {
    const Value* found = jinja::find(message, name);
    if (found == nullptr) continue;
    const Value reasoning = *found;
    jinja::Entries aliased{{"thinking", reasoning}};
    for (const auto& [key, value] : message) jinja::put(aliased, key, value);
    jinja::put(aliased, "reasoning_content", reasoning);
    message = std::move(aliased);
    return;
  }
}

}  // namespace

const TracedText::Piece* TracedText::last_piece_through(size_t message) const {
  for (const Piece& piece : pieces | std::views::reverse) {
    if (piece.message <= message) return &piece;
  }
  return nullptr;
}

Span TracedText::gap_after(const Piece* piece) const {
  const size_t begin = piece != nullptr ? piece->span.end : 0;
  const size_t next = piece != nullptr ? static_cast<size_t>(piece - pieces.data()) + 1 : 0;
  return {begin, next < pieces.size() ? std::max(begin, pieces[next].span.begin) : text.size()};
}

ChatRenderer::ChatRenderer(const jinja::Template& source, const jinja::Entries& variables, const std::tm& now,
                           const Conversation& conversation, bool parses_arguments, int64_t max_steps)
    : source_(source), now_(now), parses_arguments_(parses_arguments), max_steps_(max_steps) {
  try {
    for (const auto& [name, value] : variables) variables_.emplace_back(name.borrowed(), value.borrowed());
    for (const auto& [name, value] : conversation.variables.items()) {
      std::optional<int32_t> label;
      if (name == "tools" || name == "documents") label = name == "tools" ? kToolsLabel : kDocumentsLabel;
      jinja::put(variables_, name, Value::from_json(value, label));
    }
    for (const OrderedJson& message : conversation.messages)
      messages_.push_back(convert_message(message, size()));
    Value::list(messages_);  // Throws now if the whole is too large.
  } catch (const jinja::Fault&) {
    throw InputError("the conversation is too large for a template; split it");
  }
}

int32_t ChatRenderer::new_label(Origin origin) {
  origins_.push_back(origin);
  return static_cast<int32_t>(origins_.size()) - 1;
}

Value ChatRenderer::convert_message(const OrderedJson& message, size_t index) {
  jinja::Entries entries;
  for (const auto& [key, value] : message.items()) {
    if (key == "tool_calls") {
      jinja::Values calls;
      for (const OrderedJson& call : value) calls.push_back(convert_call(call, index));
      entries.emplace_back(key, Value::list(std::move(calls)));
    } else {
      std::optional<int32_t> label;
      if (key == "content" || is_reasoning_key(key))
        label = new_label({index, key == "content" ? Part::kContent : Part::kReasoning});
      entries.emplace_back(key, Value::from_json(value, label));
    }
  }
  if (entries.size() > 2 || !message.contains("content")) add_reasoning_aliases(entries);
  return Value::dict(std::move(entries));
}

Value ChatRenderer::convert_call(const OrderedJson& call, size_t index) {
  jinja::Entries entries;
  for (const auto& [key, value] : call.items()) {
    Value converted;
    if (key == "function" && value.is_object()) {
      converted = convert_call(value, index);
    } else if (key == "name") {
      converted = Value::from_json(value, new_label({index, Part::kCallName}));
    } else if (key == "arguments") {
      converted = Value::from_json(parses_arguments_ ? parsed_arguments(value) : value,
                                   new_label({index, Part::kArguments}));
    } else {
      converted = Value::from_json(value);
    }
    entries.emplace_back(key, std::move(converted));
  }
  return Value::dict(std::move(entries));
}

TracedText ChatRenderer::render(size_t count, bool add_generation_prompt) const {
  return trace({messages_.begin(), messages_.begin() + static_cast<int64_t>(count)}, add_generation_prompt,
               count);
}

TracedText ChatRenderer::render_with_stand_in(size_t count) const {
  jinja::Values messages(messages_.begin(), messages_.begin() + static_cast<int64_t>(count));
  messages.push_back(
      Value::dict({{"role", "assistant"}, {"content", Value::from_json("Yes", kStandInLabel)}}));
  return trace(std::move(messages), false, count);
}

TracedText ChatRenderer::trace(jinja::Values messages, bool add_generation_prompt, size_t stand_in) const {
  jinja::Entries variables = variables_;
  variables.emplace_back("messages", Value::list(std::move(messages)));
  variables.emplace_back("add_generation_prompt", add_generation_prompt);
  const jinja::MarkedText out = source_.render(variables, now_, max_steps_);

  TracedText traced{.text = out.str()};
  std::vector<bool> was_seen(origins_.size());
  for (const auto& [span, label, source] : out.marks()) {
    if (label == jinja::kGenerated) {
      if (span.begin < span.end) traced.generated.push_back(span);
    } else if (label == kToolsLabel) {
      traced.shows_tools = true;
    } else if (label == kDocumentsLabel) {
      traced.shows_documents = true;
    } else if (label == kStandInLabel) {
      traced.pieces.push_back({span, stand_in});
    } else if (const Origin origin = origins_[label]; origin.part != Part::kCallName || !was_seen[label]) {
      // Some templates print a call's name again in the header of its result.
      was_seen[label] = true;
      traced.pieces.push_back({span, origin.message, origin.part, source});
    }
  }
  // An empty piece serves only to place a message that has no other.
  std::vector<bool> has_text(stand_in + 1);
  for (const TracedText::Piece& piece : traced.pieces) {
    if (piece.span.begin < piece.span.end) has_text[piece.message] = true;
  }
  std::erase_if(traced.pieces, [&](const TracedText::Piece& piece) {
    return piece.span.begin == piece.span.end && has_text[piece.message];
  });
  return traced;
}

}  // namespace peftrun::text
