#include "data/formats/chat/chat_labels.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "data/formats/row.hpp"
#include "text/chat/chat_template.hpp"
#include "text/chat/conversation.hpp"
#include "text/tokenizer/tokenizer.hpp"
#include "text/unicode.hpp"

namespace peftrun {
namespace {

// With `by_visible_text`, white space that a token shares with the span does not count.
bool reaches_into(Span token, Span span, std::string_view text, bool by_visible_text) {
  if (token.end <= span.begin || token.begin >= span.end) return false;
  const bool lies_inside = token.begin >= span.begin && token.end <= span.end;
  const size_t shared_end = std::min(token.end, span.end);
  return lies_inside || !by_visible_text ||
         text::skip_white_space(text.substr(0, shared_end), std::max(token.begin, span.begin)) < shared_end;
}

}  // namespace

ChatLabels::ChatLabels(const Conversation& conversation, const EncodingRules& rules, TrainOn train_on,
                       size_t first_answer)
    : conversation_(conversation),
      rules_(rules),
      trains_all_(train_on == TrainOn::kAll),
      is_trained_(conversation.messages.size()) {
  const size_t count = is_trained_.size();
  const bool is_last_only = train_on == TrainOn::kLastResponse;
  std::optional<size_t> last;
  for (size_t i = 0; i < count; ++i) {
    const std::optional<bool> flag = conversation.losses[i].is_trained;
    const bool is_response = i >= first_answer && conversation.is_answer(i);
    if (is_response && flag != false) last = i;
    if (is_response && !completion_ && train_on == TrainOn::kCompletions) completion_ = i;
    is_trained_[i] = !is_last_only && flag.value_or(is_response || completion_ || learns_prompts(train_on));
  }
  if (is_last_only && last) is_trained_[*last] = true;
  if (is_last_only && rules.train_on == TrainOn::kCompletions) completion_ = last;
  for (size_t i = 0; i < count; ++i) {
    const bool is_in_run = trains_all_ || (completion_ && i >= *completion_);
    if (conversation.is_answer(i) && (trains_all_ ? !is_trained_[i] : is_trained_[i] || is_in_run))
      answers_.push_back(i);
  }
}

std::vector<Span> ChatLabels::trained_spans(const RenderedChat& rendered) const {
  std::vector<Span> spans;
  for (size_t i = 0; i < is_trained_.size(); ++i) {
    const std::vector<Span>& own = rendered.turns[i].spans;
    if (is_trained_[i]) spans.insert(spans.end(), own.begin(), own.end());
    if (i == completion_ && !own.empty()) spans.push_back({own.front().begin, rendered.text.size()});
  }
  return spans;
}

std::vector<Span> ChatLabels::masked_spans(const Row& row, const RenderedChat& rendered) const {
  std::vector<Span> spans;
  for (size_t i = 0; i < is_trained_.size(); ++i) {
    const RenderedChat::Turn& turn = rendered.turns[i];
    const auto& [is_trained, masked] = conversation_.losses[i];
    if (is_trained == false) {
      spans.insert(spans.end(), turn.spans.begin(), turn.spans.end());
      for (const RenderedChat::Quote& quote : turn.quotes) spans.push_back(quote.span);
    }
    if (!is_trained_[i]) continue;
    for (const auto& [span, source] : turn.quotes) {
      auto mask = std::ranges::upper_bound(masked, source.begin, {}, &Span::end);
      for (; mask != masked.end() && mask->begin < source.end; ++mask) {
        const Span part{std::max(mask->begin, source.begin), std::min(mask->end, source.end)};
        if (part != source && span.end - span.begin != source.end - source.begin) {
          row.fail(
              fmt::format("the chat template rewrites the text of message {}, so flags for parts of it have "
                          "no place; flag the whole message, or name those flags in data.ignore",
                          i + 1));
        }
        spans.push_back(part == source ? span
                                       : Span{span.begin + part.begin - source.begin,
                                              span.begin + part.end - source.begin});
      }
    }
  }
  return spans;
}

void ChatLabels::label(const Row& row, const RenderedChat& rendered, std::span<const Span> offsets,
                       EncodedExample& encoded) const {
  const std::vector<int32_t>& ids = encoded.input_ids;
  const auto set = [&](const std::vector<Span>& spans, bool trains) {
    for (const Span span : spans) {
      auto token = std::ranges::upper_bound(offsets, span.begin, {}, &Span::end);
      for (; token != offsets.end() && token->begin < span.end; ++token) {
        const auto i = static_cast<size_t>(token - offsets.begin());
        // A marker such as Phi-3's <|assistant|> takes the white space beside it, which may be an answer's.
        // So does a word, of a masked stretch before it.
        if (i > 0 && reaches_into(*token, span, rendered.text, !trains || rules_.tokenizer->is_added(ids[i])))
          encoded.labels[i] = trains ? ids[i] : kIgnoreLabel;
      }
    }
  };
  if (trains_all_) {
    std::copy(ids.begin() + 1, ids.end(), encoded.labels.begin() + 1);
  } else {
    set(trained_spans(rendered), true);
  }
  set(masked_spans(row, rendered), false);
}

}  // namespace peftrun
