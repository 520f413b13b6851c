#include "text/chat/omissions.hpp"

#include <algorithm>
#include <map>
#include <tuple>

#include "core/error.hpp"
#include "text/chat/chat_render.hpp"
#include "text/chat/reasoning.hpp"
#include "text/jinja/strings.hpp"
#include "text/unicode.hpp"

namespace peftrun {
namespace {

using text::TracedText;
using Kind = Omission::Kind;
using Part = TracedText::Part;

constexpr size_t kExcerptCharacters = 30;

// What a render has of one message. The spans are bytes of the message's own texts.
struct Printed {
  std::vector<Span> content;
  std::vector<Span> reasoning;
  size_t calls = 0;
  bool has_arguments = false;
};

std::vector<Printed> printed_of(const TracedText& traced, size_t count) {
  std::vector<Printed> printed(count);
  for (const TracedText::Piece& piece : traced.pieces) {
    Printed& own = printed[piece.message];
    if (piece.part == Part::kContent) own.content.push_back(piece.source);
    if (piece.part == Part::kReasoning) own.reasoning.push_back(piece.source);
    if (piece.part == Part::kCallName) ++own.calls;
    if (piece.part == Part::kArguments) own.has_arguments = true;
  }
  return printed;
}

bool holds_text(const OrderedJson& value) {
  if (value.is_array()) return std::ranges::any_of(value, holds_text);
  if (!value.is_string()) return value.is_object() && !value.empty();
  const auto& string = value.get_ref<const std::string&>();
  return jinja::stripped(string, jinja::Side::kRight).end > 0;
}

bool has_arguments(const OrderedJson& call) {
  const OrderedJson& function = call.contains("function") ? call["function"] : call;
  const auto arguments = function.find("arguments");
  return arguments != function.end() && holds_text(*arguments) && *arguments != "{}";
}

// The run from its first word that is no tag on.
std::string_view after_tags(std::string_view run, const jinja::Template& source) {
  const Span visible = jinja::stripped(run, jinja::Side::kBoth);
  run = run.substr(visible.begin, visible.end - visible.begin);
  while (!run.empty()) {
    size_t size = text::leading_reasoning_tag(run);
    if (size == 0) {
      const size_t stop = run.find_first_of("<>[] \n", 1);
      size =
          stop == std::string_view::npos ? run.size() : stop + (run[stop] == '>' || run[stop] == ']' ? 1 : 0);
      const bool is_tag = size > 2 && std::string_view("<[/").find(run[0]) != std::string_view::npos;
      if (!is_tag || !source.mentions(run.substr(0, size))) break;
    }
    run.remove_prefix(size);
    run.remove_prefix(jinja::stripped(run, jinja::Side::kLeft).begin);
  }
  return run;
}

// The start of the first words that none of the spans holds; empty if there are none.
std::string first_cut(std::string_view said, std::vector<Span> kept, const jinja::Template& source) {
  std::ranges::sort(kept, {}, &Span::begin);
  kept.push_back({said.size(), said.size()});
  size_t from = 0;
  for (const Span span : kept) {
    const std::string_view cut =
        span.begin > from ? after_tags(said.substr(from, span.begin - from), source) : "";
    from = std::max(from, span.end);
    if (cut.empty()) continue;
    size_t size = 0;
    for (size_t i = 0; i < kExcerptCharacters && size < cut.size(); ++i)
      size += text::character_at(cut, size).size;
    return std::string(cut.substr(0, size)) + (size < cut.size() ? "..." : "");
  }
  return "";
}

std::vector<Omission> omissions_of(const Conversation& conversation, size_t index, const Printed& printed,
                                   const jinja::Template& source) {
  const OrderedJson& message = conversation.messages[index];
  std::vector<Omission> found;
  const auto calls = message.find("tool_calls");
  if (calls != message.end() && printed.calls < calls->size()) {
    found.push_back({index, Kind::kCall});
  } else if (calls != message.end() && !printed.has_arguments && std::ranges::any_of(*calls, has_arguments)) {
    found.push_back({index, Kind::kArguments});
  }

  std::string reasoning;
  if (const auto content = message.find("content"); content != message.end() && content->is_string()) {
    const auto& said = content->get_ref<const std::string&>();
    reasoning = first_cut(said, printed.content, source);
    if (!reasoning.empty()) {
      std::vector<Span> apart =
          conversation.is_answer(index) ? text::find_reasoning(said) : std::vector<Span>();
      apart.insert(apart.end(), printed.content.begin(), printed.content.end());
      if (std::string cut = first_cut(said, std::move(apart), source); !cut.empty()) {
        const bool is_absent = printed.content.empty() && printed.reasoning.empty() && calls == message.end();
        found.push_back({index, is_absent ? Kind::kMessage : Kind::kText, std::move(cut)});
        reasoning.clear();
      }
    }
  } else if (content != message.end() && printed.content.empty() && holds_text(*content)) {
    found.push_back({index, Kind::kMessage});
  }
  for (const char* const key : text::kReasoningKeys) {
    const auto given = message.find(key);
    if (reasoning.empty() && given != message.end() && given->is_string())
      reasoning = first_cut(given->get_ref<const std::string&>(), printed.reasoning, source);
  }
  if (!reasoning.empty()) found.push_back({index, Kind::kReasoning, std::move(reasoning)});
  return found;
}

bool is_printed_while_last(const Conversation& conversation, const text::ChatRenderer& renderer,
                           const Omission& omission) {
  const size_t count = omission.message + 1;
  try {
    const Printed printed = printed_of(renderer.render(count, false), count).back();
    const std::vector<Omission> left =
        omissions_of(conversation, omission.message, printed, renderer.source());
    return std::ranges::count(left, omission.kind, &Omission::kind) == 0;
  } catch (const InputError&) {
    return false;
  }
}

}  // namespace

std::vector<Omission> find_omissions(const Conversation& conversation, const text::ChatRenderer& renderer,
                                     const TracedText& whole) {
  const size_t count = conversation.messages.size();
  const std::vector<Printed> printed = printed_of(whole, count);
  std::vector<Omission> all;
  // One more render for each sort of answer, so that the work stays linear.
  std::map<std::tuple<Kind, bool, bool>, bool> is_history;
  for (size_t i = 0; i < count; ++i) {
    const OrderedJson& message = conversation.messages[i];
    for (Omission& omission : omissions_of(conversation, i, printed[i], renderer.source())) {
      // gpt-oss takes the text beside a call for reasoning.
      const bool has_calls = message.contains("tool_calls");
      const bool may_be_reasoning =
          omission.kind == Kind::kReasoning || (omission.kind == Kind::kText && has_calls);
      if (may_be_reasoning && conversation.is_answer(i) && i + 1 < count) {
        const bool has_key =
            std::ranges::any_of(text::kReasoningKeys, [&](const char* key) { return message.contains(key); });
        const auto [known, is_new] = is_history.try_emplace({omission.kind, has_calls, has_key});
        if (is_new) known->second = is_printed_while_last(conversation, renderer, omission);
        omission.is_history = known->second;
      }
      all.push_back(std::move(omission));
    }
  }
  return all;
}

}  // namespace peftrun
