#include "text/chat/answer_spans.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "text/chat/reasoning.hpp"
#include "text/jinja/strings.hpp"

namespace peftrun::text {
namespace {

std::string_view view(const TracedText& traced, Span span) { return traced.between(span.begin, span.end); }

size_t visible_size(std::string_view text) { return jinja::stripped(text, jinja::Side::kRight).end; }

size_t shared_size(std::string_view a, std::string_view b) {
  return static_cast<size_t>(std::ranges::mismatch(a, b).in1 - a.begin());
}

// What both start with, less any part of a marker: <|end|> and <|user|> share nothing.
size_t shared_markers(std::string_view a, std::string_view b) {
  size_t size = shared_size(a, b);
  if (size == a.size() || size == b.size()) return size;
  while (size > 0 && (static_cast<unsigned char>(a[size]) & 0xC0U) == 0x80) --size;
  const size_t last = a.substr(0, size).find_last_of("<>[] \n");
  return last != std::string_view::npos && (a[last] == '<' || a[last] == '[') ? last : size;
}

// A space before an answer is part of its first word.
std::string_view without_end_spaces(std::string_view text) {
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

// The size of a marker such as <|end|> that the text starts with, or 0.
size_t leading_marker(std::string_view text) {
  const size_t close = text.find_first_of("> \n");
  return text.starts_with('<') && close != std::string_view::npos && text[close] == '>' ? close + 1 : 0;
}

// How much of the text `after` an answer closes it, given what follows it `at_the_end` of a conversation.
size_t closing_size(std::string_view after, std::string_view at_the_end) {
  const size_t shared = shared_markers(after, at_the_end);
  // Some templates end the last answer with another token, and in some the next role's marker is the end.
  if (shared == 0) return leading_marker(after);
  const size_t visible = visible_size(after.substr(0, shared));
  return visible > 0 ? visible : shared;
}

bool is_of_call(const TracedText::Piece& piece) {
  return piece.part == TracedText::Part::kCallName || piece.part == TracedText::Part::kArguments;
}

}  // namespace

TurnShape TurnShape::probe(const ChatRenderer& sample) {
  const TracedText asked = sample.render(1, true);
  const TracedText answered = sample.render(2, false);
  const TracedText continued = sample.render(3, false);
  const std::string_view before = view(answered, answered.gap_after(answered.last_piece_through(0)));
  const std::string_view at_the_end = view(answered, answered.gap_after(answered.last_piece_through(1)));
  const std::string_view after = view(continued, continued.gap_after(continued.last_piece_through(1)));
  // A template that always ends in a generation prompt would make part of a header look like the closing.
  const bool always_prompts = at_the_end == before && leading_marker(after) > 0;
  const size_t size = always_prompts ? leading_marker(after) : closing_size(after, at_the_end);
  const TracedText unasked = sample.render(1, false);
  TurnShape shape{.turn_end = std::string(after.substr(0, size)),
                  .has_generation_prompt = asked.text != unasked.text};
  const std::string_view closing = after.substr(0, visible_size(shape.turn_end));
  shape.closes_last_answer = !closing.empty() && at_the_end.starts_with(closing);
  shape.ends_at_next_role = at_the_end.empty() && leading_marker(after) > 0;
  if (!shape.has_generation_prompt) return shape;

  const auto shared_with = [&](const TracedText& question) {
    return shared_markers(view(question, question.gap_after(question.last_piece_through(0))), before);
  };
  const size_t header_end = shared_with(asked);
  const size_t header_begin = std::min(shared_with(unasked), header_end);
  shape.header = without_end_spaces(before.substr(header_begin, header_end - header_begin));
  if (!shape.header.empty()) shape.lead = before.substr(header_end);
  return shape;
}

std::string_view TurnShape::role_header() const {
  const std::string_view all = header;
  size_t size = 0;
  while (size < all.size() && leading_reasoning_tag(all.substr(size)) == 0) ++size;
  return all.substr(0, size);
}

Span AnswerFinder::without_header(Span block) const {
  const auto next = std::ranges::lower_bound(whole_.pieces, block.begin, {},
                                             [](const Piece& piece) { return piece.span.begin; });
  const std::string_view opening = whole_.between(
      block.begin, next == whole_.pieces.end() ? block.end : std::min(block.end, next->span.begin));
  return {block.begin + (opening.starts_with(shape_.role_header()) ? header_end(opening) : 0), block.end};
}

AnswerFinder::Answer AnswerFinder::find(size_t message) {
  const auto is_own = [&](const Piece& piece) { return piece.message == message; };
  const std::vector<Piece>& pieces = whole_.pieces;
  const auto first = std::ranges::find_if(pieces, is_own);
  const auto past_last = std::find_if_not(first, pieces.end(), is_own);
  const auto resumed = std::find_if(past_last, pieces.end(), is_own);
  const auto past_resumed = std::find_if_not(resumed, pieces.end(), is_own);
  if (std::any_of(past_resumed, pieces.end(), is_own)) throw InputError("it prints other messages inside it");

  const bool is_empty = first == pieces.end();
  const Piece* before = nullptr;
  if (!is_empty && first != pieces.begin()) before = &*(first - 1);
  if (is_empty && message > 0) before = whole_.last_piece_through(message - 1);
  const Piece* last = is_empty ? before : &*(past_last - 1);
  if (before != nullptr && before->message > message) throw InputError("it prints a later message before it");

  const size_t begin = find_begin(message, before, is_empty ? nullptr : &*first);
  std::string prefill = is_empty ? "" : lacking_prefill(before, begin);
  if (resumed != pieces.end()) {
    const Piece* const last_resumed = &*(past_resumed - 1);
    const Span rest{resumed->span.begin, find_end(message, last_resumed, last_resumed->span.end)};
    return {{{begin, find_call_end(last)}, rest}, true, std::move(prefill)};
  }
  const size_t said = std::max(begin, whole_.gap_after(last).begin);
  size_t end = find_end(message, last, said);
  // Where the next role's marker ends a turn, another answer's is a header all the same.
  if (!shape_.closes_last_answer && end > said && shape_.header.starts_with(whole_.between(said, end)) &&
      leading_marker(whole_.between(said, end)) > 0)
    end = said;
  return {{{begin, end}}, visible_size(whole_.between(said, end)) > 0, std::move(prefill)};
}

// Gemma 4 prints the results of an answer's calls between those and its text.
size_t AnswerFinder::find_call_end(const Piece* last) const {
  const Span gap = whole_.gap_after(last);
  const size_t found = view(whole_, gap).find(shape_.call_end);
  if (!is_of_call(*last) || shape_.call_end.empty() || found == std::string_view::npos)
    throw InputError("it prints another message inside it");
  return gap.begin + found + shape_.call_end.size();
}

// For an answer that find_begin() has placed at `begin`.
std::string AnswerFinder::lacking_prefill(const Piece* before, size_t begin) const {
  const Span gap = whole_.gap_after(before);
  std::string_view tail = prompt_tails_.at(view(whole_, gap));
  const std::string_view printed = whole_.between(gap.begin, begin);
  if (!tail.starts_with(printed) || leading_reasoning_tag(whole_.between(begin, whole_.text.size())) > 0)
    return "";
  tail.remove_prefix(printed.size());
  return is_empty_reasoning(tail) ? std::string(tail) : "";
}

// Where the first header in the template's text ends, or 0.
size_t AnswerFinder::header_end(std::string_view gap) const {
  for (const std::string_view header : {std::string_view(shape_.header), shape_.role_header()}) {
    if (const size_t at = gap.find(header); !header.empty() && at != std::string_view::npos)
      return at + header.size();
  }
  return 0;
}

// Nothing where the template gives no generation prompt: some do only after a question.
std::optional<TracedText> AnswerFinder::prompt_for(size_t message) const {
  if (!shape_.has_generation_prompt || message == 0) return std::nullopt;
  try {
    TracedText prompt = renderer_.render(message, true);
    const std::string_view tail =
        view(prompt, prompt.gap_after(prompt.pieces.empty() ? nullptr : &prompt.pieces.back()));
    const bool has_header = !shape_.header.empty() && tail.ends_with(shape_.header);
    if (has_header || !renderer_.render(message, false).text.starts_with(prompt.text)) return prompt;
    return std::nullopt;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

// What a prompt for the message has after the piece that is `before` the message in the whole.
std::string AnswerFinder::prompt_tail(size_t message, const Piece* before) const {
  std::optional<TracedText> prompt = prompt_for(message);
  const bool stands_in = !prompt;
  try {
    if (stands_in) prompt = renderer_.render_with_stand_in(message);
  } catch (const InputError&) {
    // Some templates render nothing before the first question.
    const std::string_view gap = view(whole_, whole_.gap_after(before));
    if (header_end(gap) == 0) throw;
    return std::string(gap.substr(0, header_end(gap)));
  }
  const Piece* same = nullptr;
  for (const Piece& piece : prompt->pieces) {
    if (before != nullptr && piece.message == before->message) same = &piece;
  }
  if (before != nullptr && same == nullptr)
    throw InputError("its prompt for that answer leaves out message {}", before->message + 1);
  std::string_view tail = view(*prompt, prompt->gap_after(same));
  if (!stands_in) return std::string(tail);
  if (tail.ends_with(shape_.lead)) tail.remove_suffix(shape_.lead.size());
  return std::string(without_end_spaces(tail));
}

size_t AnswerFinder::find_begin(size_t message, const Piece* before, const Piece* first) {
  const Span gap = whole_.gap_after(before);
  const auto [known, is_new] = prompt_tails_.try_emplace(view(whole_, gap));
  if (is_new || first == nullptr) known->second = prompt_tail(message, before);
  const std::string& tail = known->second;
  const size_t header = first != nullptr ? header_end(view(whole_, gap)) : 0;

  // A prompt may reach into the answer's own text, as with a <think> that both hold.
  const std::string_view text = whole_.between(gap.begin, first != nullptr ? first->span.end : gap.end);
  if (text.starts_with(tail)) return gap.begin + std::max(header, tail.size());
  // The prompt has something that this turn lacks, such as an empty block of reasoning.
  if (first != nullptr && first->part == TracedText::Part::kReasoning && header > 0)
    return gap.begin + header;
  if (first != nullptr && first->part != TracedText::Part::kCallName) return first->span.begin;
  const size_t shared = shared_markers(view(whole_, gap), tail);
  if (shared == 0 && header == 0 && gap.end > gap.begin)
    throw InputError("its generation prompt is not how that answer starts");
  return gap.begin + std::max(header, shared);
}

size_t AnswerFinder::find_end(size_t message, const Piece* last, size_t from) {
  const Span gap = whole_.gap_after(last);
  const std::string& turn_end = shape_.turn_end;
  if (!turn_end.empty() && whole_.between(from, gap.end).starts_with(turn_end)) return from + turn_end.size();

  // The template closes a tool call first, or ends this turn in its own way.
  const std::string_view after = view(whole_, gap);
  size_t size = closing_size(after, after);
  if (message + 1 < renderer_.size()) {
    const auto [known, is_new] = closing_sizes_.try_emplace(after);
    if (is_new || last == nullptr || last->message != message) {
      const TracedText ended = renderer_.render(message + 1, false);
      known->second = closing_size(after, view(ended, ended.gap_after(ended.last_piece_through(message))));
    }
    size = known->second;
  }
  size_t end = std::max(from, gap.begin + size);
  if (shape_.ends_at_next_role && last != nullptr && last->message == message && is_of_call(*last)) {
    // GLM hands over to a tool by writing the marker of its result.
    const std::string_view next = whole_.between(end, gap.end);
    if (!shape_.header.starts_with(next.substr(0, leading_marker(next)))) end += leading_marker(next);
  }
  const size_t found =
      visible_size(turn_end) > 0 ? whole_.between(from, gap.end).find(turn_end) : std::string_view::npos;
  if (found == std::string_view::npos) return end;
  // Past `end`, the marker is this answer's unless a message without text lies between.
  const bool has_empty_neighbor =
      gap.end < whole_.text.size() && last != nullptr && last[1].message > message + 1;
  return from + found < end || !has_empty_neighbor ? from + found + turn_end.size() : end;
}

}  // namespace peftrun::text
