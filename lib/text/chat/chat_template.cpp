#include "text/chat/chat_template.hpp"

#include <algorithm>
#include <ctime>
#include <optional>

#include "core/error.hpp"
#include "core/sha256.hpp"
#include "core/strings.hpp"
#include "text/chat/template_probes.hpp"

namespace peftrun {
namespace {

using text::ChatRenderer;
using text::TracedText;

std::tm start_of_day(const std::string& date) {
  std::tm day{};
  ensure(::strptime(date.c_str(), "%Y-%m-%d", &day) != nullptr, "a template's date is YYYY-MM-DD");
  ::timegm(&day);  // Fills in the day of the week.
  return day;
}

// One template, and what sample conversations showed of it.
struct Variant {
  std::optional<jinja::Template> source;
  std::string syntax_error;
  text::TemplateProbes probes;

  Variant(const TemplateSource& given, const jinja::Entries& variables, const std::tm& now) {
    try {
      probes = text::TemplateProbes::run(source.emplace(given.text, given.origin), variables, now);
    } catch (const InputError& error) {
      syntax_error = error.what();
    }
  }
};

// Each message's quotes, and the spans of those that are no answers.
std::vector<RenderedChat::Turn> traced_turns(const Conversation& conversation, const TracedText& whole,
                                             const text::TurnShape& shape) {
  const std::string_view turn_end = shape.closes_last_answer ? std::string_view(shape.turn_end) : "";
  std::vector<RenderedChat::Turn> turns(conversation.messages.size());
  for (const TracedText::Piece& piece : whole.pieces) {
    RenderedChat::Turn& turn = turns[piece.message];
    if (piece.part == TracedText::Part::kContent) turn.quotes.push_back({piece.span, piece.source});
    if (conversation.is_answer(piece.message)) continue;
    const Span gap = whole.gap_after(&piece);
    const bool is_closed = whole.between(gap.begin, gap.end).starts_with(turn_end);
    turn.spans.push_back({piece.span.begin, piece.span.end + (is_closed ? turn_end.size() : 0)});
  }
  return turns;
}

// A block belongs to the answer whose text it holds. One without such text belongs to the last answer that it
// could open or follow: all earlier messages are printed before it.
size_t owner_of(Span block, const Conversation& conversation, const TracedText& whole) {
  const auto begin_of = [](const TracedText::Piece& piece) { return piece.span.begin; };
  const auto next = std::ranges::lower_bound(whole.pieces, block.begin, {}, begin_of);
  for (auto piece = next; piece != whole.pieces.end() && piece->span.begin < block.end; ++piece) {
    if (conversation.is_answer(piece->message)) return piece->message;
  }
  const size_t count = conversation.messages.size();
  size_t index = next == whole.pieces.begin() ? 0 : std::min((next - 1)->message + 1, count - 1);
  while (index > 0 && !conversation.is_answer(index)) --index;
  while (index + 1 < count && !conversation.is_answer(index)) ++index;
  return index;
}

bool follows_last_question(const Conversation& conversation, size_t index) {
  const auto is_question = [](const OrderedJson& message) { return message.at("role") == "user"; };
  return index > 0 && is_question(conversation.messages[index - 1]) &&
         std::ranges::none_of(std::span(conversation.messages).subspan(index), is_question);
}

}  // namespace

struct ChatTemplate::Parts {
  std::map<std::string, Variant> variants;
  jinja::Entries variables;
  std::tm now{};
  std::string fingerprint;

  auto find(const Conversation& conversation) const {
    const bool has_tools =
        conversation.variables.contains("tools") || !jinja::find(variables, "tools")->is_none();
    return variants.find(has_tools && variants.contains("tool_use") ? "tool_use" : "default");
  }

  const Variant& choose(const Conversation& conversation) const {
    const auto found = find(conversation);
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
    return {*variant.source, variables, now, conversation, variant.probes.parses_arguments};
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
  RenderedChat chat{.turns = traced_turns(conversation, whole, variant.probes.shape),
                    .omissions = find_omissions(conversation, renderer, whole),
                    .shows_tools = whole.shows_tools,
                    .shows_documents = whole.shows_documents};
  const auto is_asked = [&](size_t index) { return std::ranges::binary_search(answers, index); };
  for (const Omission& omission : chat.omissions) {
    const bool is_call = omission.kind == Omission::Kind::kCall;
    if (!is_asked(omission.message) || (!is_call && omission.kind != Omission::Kind::kMessage)) continue;
    throw InputError(
        "{}: the template leaves out {} message {}, an answer; set tokenizer.chat_template to one that "
        "prints it",
        variant.source->name(), is_call ? "a tool call of" : "all of", omission.message + 1);
  }

  text::AnswerFinder finder(renderer, whole, variant.probes.shape);
  std::ranges::sort(whole.generated, {}, &Span::begin);
  for (const Span block : whole.generated) {
    const size_t owner = owner_of(block, conversation, whole);
    if (is_asked(owner)) chat.turns[owner].spans.push_back(finder.without_header(block));
  }
  for (const size_t index : whole.generated.empty() ? answers : std::span<const size_t>()) {
    try {
      text::AnswerFinder::Answer answer = finder.find(index);
      if (follows_last_question(conversation, index)) {
        chat.prefill = std::move(answer.prefill);
        chat.prefill_at = answer.spans.front().begin;
      }
      chat.turns[index].spans = std::move(answer.spans);
      chat.turns[index].is_open = !answer.is_closed;
    } catch (const InputError& error) {
      throw InputError(
          "{}: cannot find where the template puts message {}, an answer: {}; put {{% generation %}} and {{% "
          "endgeneration %}} around the answers in a copy of the template, or set data.train_on: all",
          variant.source->name(), index + 1, error.what());
    }
  }
  if (const text::TurnShape& shape = variant.probes.shape;
      shape.ends_at_next_role && renderer.size() > 0 && conversation.is_answer(renderer.size() - 1))
    chat.last_end = conversation.messages.back().contains("tool_calls") ? shape.call_end : shape.turn_end;
  chat.text = std::move(whole.text);
  return chat;
}

TemplateNeeds ChatTemplate::needs(const Conversation& conversation) const {
  const auto found = parts_->find(conversation);
  return found == parts_->variants.end() ? TemplateNeeds() : found->second.probes.needs;
}

std::string ChatTemplate::turn_end() const {
  const auto found = parts_->variants.find("default");
  return found == parts_->variants.end() ? "" : found->second.probes.shape.turn_end;
}

SampleAnswers ChatTemplate::sample_answers() const {
  const auto found = parts_->variants.find("default");
  return found == parts_->variants.end() ? SampleAnswers() : found->second.probes.answers;
}

bool ChatTemplate::mentions(std::string_view word) const {
  return std::ranges::any_of(parts_->variants, [&](const auto& entry) {
    return entry.second.source && entry.second.source->mentions(word);
  });
}

const std::string& ChatTemplate::fingerprint() const { return parts_->fingerprint; }

}  // namespace peftrun
