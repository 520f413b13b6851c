#include "data/formats/chat/generation_form.hpp"

#include "text/chat/chat_template.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace peftrun {
namespace {

void insert_prefill(RenderedChat& rendered) {
  const size_t size = rendered.prefill.size();
  const auto shift = [&](Span& span) {
    if (span.begin >= rendered.prefill_at) span = {span.begin + size, span.end + size};
  };
  rendered.text.insert(rendered.prefill_at, rendered.prefill);
  for (RenderedChat::Turn& turn : rendered.turns) {
    for (Span& span : turn.spans) shift(span);
    for (RenderedChat::Quote& quote : turn.quotes) shift(quote.span);
  }
}

void append_last_end(RenderedChat& rendered, const Tokenizer& tokenizer) {
  const std::vector<int32_t> ids = tokenizer.encode(rendered.last_end, /*add_special_tokens=*/false).ids;
  if (ids.size() != 1 || !tokenizer.is_added(ids.front())) return;
  rendered.text += rendered.last_end;
  RenderedChat::Turn& last = rendered.turns.back();
  if (!last.spans.empty()) last.spans.back().end = rendered.text.size();
  last.is_open = false;
}

}  // namespace

void make_generation_form(RenderedChat& rendered, const Tokenizer& tokenizer) {
  if (!rendered.prefill.empty()) insert_prefill(rendered);
  if (!rendered.last_end.empty()) append_last_end(rendered, tokenizer);
}

}  // namespace peftrun
