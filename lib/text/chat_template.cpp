#include "text/chat_template.hpp"

#include <algorithm>
#include <ctime>
#include <optional>

#include "core/error.hpp"
#include "core/sha256.hpp"
#include "core/strings.hpp"
#include "text/answer_spans.hpp"
#include "text/jinja/strings.hpp"

namespace peftrun {
namespace {

using text::ChatRenderer;
using text::TracedText;

constexpr std::string_view kSampleArguments = R"({"a":  "b"})";

OrderedJson message(const char* role, const char* content) { return {{"role", role}, {"content", content}}; }

Conversation sample_chat() {
  return {{message("user", "Ready?"), message("assistant", "Yes"), message("user", "Good")}};
}

Conversation sample_call() {
  OrderedJson answer = message("assistant", "");
  const OrderedJson function{{"name", "f"}, {"arguments", kSampleArguments}};
  answer["tool_calls"].push_back({{"id", "123456789"}, {"type", "function"}, {"function", function}});
  return {{message("user", "Ready?"), answer}};
}

std::tm start_of_day(const std::string& date) {
  std::tm day{};
  ensure(::strptime(date.c_str(), "%Y-%m-%d", &day) != nullptr, "a template's date is YYYY-MM-DD");
  ::timegm(&day);  // Fills in the day of the week.
  return day;
}

std::vector<Span> other_messages(const Conversation& conversation, const TracedText& whole,
                                 std::string_view turn_end) {
  std::vector<Span> spans;
  for (const TracedText::Piece& piece : whole.pieces) {
    if (conversation.is_answer(piece.message)) continue;
    const Span gap = whole.gap_after(&piece);
    const bool is_closed = whole.between(gap.begin, gap.end).starts_with(turn_end);
    spans.push_back({piece.span.begin, piece.span.end + (is_closed ? turn_end.size() : 0)});
  }
  return spans;
}

// The samples are a few words, so an endless template need not spend a row's steps on each.
constexpr int64_t kSampleSteps = jinja::kMaxSteps / 25;

// One template, and what sample conversations showed of it.
struct Variant {
  std::optional<jinja::Template> source;
  std::string syntax_error;
  text::TurnShape shape;
  bool parses_arguments = true;

  Variant(const TemplateSource& given, const jinja::Entries& variables, const std::tm& now) {
    try {
      source.emplace(given.text, given.origin);
      shape.has_generation_prompt = source->mentions("add_generation_prompt");
      shape = text::TurnShape::probe({*source, variables, now, sample_chat(), false, kSampleSteps});
    } catch (const InputError& error) {
      // A template may refuse a sample and still take the rows. Each answer is then examined by itself.
      if (!source) syntax_error = error.what();
    }
    parses_arguments = !prints_arguments_as_given(variables, now);
  }

  // OpenAI's rows give a call's arguments as JSON text, which most templates would quote a second time.
  bool prints_arguments_as_given(const jinja::Entries& variables, const std::tm& now) const {
    try {
      if (!source) return false;
      const TracedText traced =
          ChatRenderer(*source, variables, now, sample_call(), false, kSampleSteps).render(2, false);
      return traced.text.find(kSampleArguments) != std::string::npos;
    } catch (const InputError&) {
      return false;
    }
  }
};

// For each message, whether the render lacks its content or one of its tool calls.
std::vector<bool> find_dropped(const Conversation& conversation, const TracedText& whole) {
  const size_t count = conversation.messages.size();
  std::vector<size_t> pieces(count);
  std::vector<size_t> calls(count);
  for (const TracedText::Piece& piece : whole.pieces) {
    ++pieces[piece.message];
    calls[piece.message] += piece.is_call_name ? 1 : 0;
  }
  std::vector<bool> dropped(count);
  for (size_t i = 0; i < count; ++i) {
    const OrderedJson& turn = conversation.messages[i];
    const auto content = turn.find("content");
    const bool says_something =
        content != turn.end() && content->is_string() &&
        jinja::stripped(content->get_ref<const std::string&>(), jinja::Side::kRight).end > 0;
    dropped[i] = (says_something && pieces[i] == 0) ||
                 (turn.contains("tool_calls") && calls[i] < turn["tool_calls"].size());
  }
  return dropped;
}

// A block belongs to the last answer that it could open or follow: all earlier messages are printed before
// it.
std::vector<Span> generated_spans(const Conversation& conversation, const TracedText& whole,
                                  std::span<const size_t> answers) {
  std::vector<std::pair<size_t, size_t>> starts;  // Where an answer can start at the earliest, and its index.
  for (size_t i = 0; i < conversation.messages.size(); ++i) {
    if (conversation.is_answer(i))
      starts.emplace_back(whole.gap_after(i > 0 ? whole.last_piece_through(i - 1) : nullptr).begin, i);
  }
  std::vector<Span> spans = whole.generated;
  std::erase_if(spans, [&](Span span) {
    std::optional<size_t> owner;
    for (const auto& [start, index] : starts) {
      if (start <= span.begin) owner = index;
    }
    return answers.size() < starts.size() && (!owner || !std::ranges::binary_search(answers, *owner));
  });
  std::ranges::sort(spans, {}, &Span::begin);
  return spans;
}

}  // namespace

struct ChatTemplate::Parts {
  std::map<std::string, Variant> variants;
  jinja::Entries variables;
  std::tm now{};
  std::string fingerprint;

  const Variant& choose(const Conversation& conversation) const {
    const bool has_tools =
        conversation.variables.contains("tools") || !jinja::find(variables, "tools")->is_none();
    const auto found = variants.find(has_tools && variants.contains("tool_use") ? "tool_use" : "default");
    if (found == variants.end()) {
      std::vector<std::string> names;
      names.reserve(variants.size());
      for (const auto& [name, variant] : variants) names.push_back(name);
      throw InputError("the tokenizer has no default chat template; set tokenizer.chat_template to one of {}",
                       join(names));
    }
    if (!found->second.source) throw InputError("{}", found->second.syntax_error);
    return found->second;
  }

  ChatRenderer renderer(const Variant& variant, const Conversation& conversation) const {
    return {*variant.source, variables, now, conversation, variant.parses_arguments};
  }
};

ChatTemplate::ChatTemplate(const TemplateSources& sources, const Inputs& inputs) {
  OrderedJson variables = inputs.special_tokens;
  variables.update({{"tools", nullptr}, {"documents", nullptr}});
  variables.update(OrderedJson::parse(inputs.arguments));
  Parts parts{.variables = jinja::Value::from_json(variables).entries(), .now = start_of_day(inputs.date)};

  Sha256 hash;
  hash.add(variables.dump());
  for (const auto& [name, source] : sources) {
    const Variant& variant =
        parts.variants.try_emplace(name, source, parts.variables, parts.now).first->second;
    hash.add(fmt::format("\n{} {}\n{}", name, source.text.size(), source.text));
    if (variant.source && variant.source->mentions("strftime_now")) hash.add(inputs.date);
  }
  parts.fingerprint = hash.finish();
  parts_ = std::make_shared<const Parts>(std::move(parts));
}

void ChatTemplate::check_syntax() const { parts_->choose({}); }

std::string ChatTemplate::render(const Conversation& conversation, bool add_generation_prompt) const {
  const ChatRenderer renderer = parts_->renderer(parts_->choose(conversation), conversation);
  return renderer.render(renderer.size(), add_generation_prompt).text;
}

RenderedChat ChatTemplate::render_answers(const Conversation& conversation,
                                          std::span<const size_t> answers) const {
  const Variant& variant = parts_->choose(conversation);
  const ChatRenderer renderer = parts_->renderer(variant, conversation);
  TracedText whole = renderer.render(renderer.size(), false);
  const std::vector<bool> dropped = find_dropped(conversation, whole);
  RenderedChat chat{.drops_message = std::ranges::count(dropped, true) > 0,
                    .drops_tools = conversation.variables.contains("tools") && !whole.shows_tools};

  const bool has_blocks = !whole.generated.empty() && !answers.empty();
  if (has_blocks) chat.answers = generated_spans(conversation, whole, answers);
  text::AnswerFinder finder(renderer, whole, variant.shape);
  for (const size_t index : answers) {
    if (dropped[index]) {
      throw InputError(
          "{}: the template leaves out {} message {}, an answer to be learned; set tokenizer.chat_template "
          "to one that prints it",
          variant.source->name(),
          conversation.messages[index].contains("tool_calls") ? "a tool call or all of" : "all of",
          index + 1);
    }
    if (has_blocks) continue;
    try {
      const auto [span, is_closed] = finder.find(index);
      chat.answers.push_back(span);
      chat.leaves_answer_open = chat.leaves_answer_open || !is_closed;
    } catch (const InputError& error) {
      throw InputError(
          "{}: cannot find where the template puts message {}, an answer: {}; put {{% generation %}} and {{% "
          "endgeneration %}} around the answers in a copy of the template, or set data.train_on: all",
          variant.source->name(), index + 1, error.what());
    }
  }
  chat.others = other_messages(conversation, whole, variant.shape.turn_end);
  chat.text = std::move(whole.text);
  return chat;
}

std::string ChatTemplate::turn_end() const {
  const auto found = parts_->variants.find("default");
  return found == parts_->variants.end() ? "" : found->second.shape.turn_end;
}

bool ChatTemplate::mentions(std::string_view word) const {
  return std::ranges::any_of(parts_->variants, [&](const auto& entry) {
    return entry.second.source && entry.second.source->mentions(word);
  });
}

const std::string& ChatTemplate::fingerprint() const { return parts_->fingerprint; }

}  // namespace peftrun
