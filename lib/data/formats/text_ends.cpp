#include "data/formats/text_ends.hpp"

#include <algorithm>

#include "text/unicode.hpp"

namespace peftrun {
namespace {

void erase_tokens(Encoding& encoding, int64_t first, int64_t end) {
  encoding.ids.erase(encoding.ids.begin() + first, encoding.ids.begin() + end);
  encoding.offsets.erase(encoding.offsets.begin() + first, encoding.offsets.begin() + end);
}

// The first token that holds some of the text from `position` on, white space aside.
int64_t token_from(const Encoding& encoding, std::string_view text, size_t position) {
  position = text::skip_white_space(text, position);
  return std::ranges::find_if(encoding.offsets, [&](Span span) { return span.end > position; }) -
         encoding.offsets.begin();
}

}  // namespace

Encoding encode_with_one_bos(const Tokenizer& tokenizer, std::string_view text, size_t answer_start) {
  Encoding encoding = tokenizer.encode(text, /*add_special_tokens=*/true);
  std::vector<int32_t> opening;
  for (size_t i = 0; i < encoding.ids.size() && encoding.offsets[i].end == 0; ++i) {
    if (!tokenizer.is_added(encoding.ids[i])) break;
    opening.push_back(encoding.ids[i]);
  }
  if (opening.empty()) return encoding;
  const auto erase_copies = [&](size_t position) {
    const int64_t first = token_from(encoding, text, position);
    const int64_t size = std::ssize(opening);
    int64_t end = first;
    while (end + size <= std::ssize(encoding.ids) &&
           std::ranges::equal(opening, std::span(encoding.ids).subspan(end, size)))
      end += size;
    erase_tokens(encoding, first, end);
  };
  // Where BOS is also EOS, as in OPT, an answer that starts with it is an empty one.
  if (answer_start > 0 && opening.front() != tokenizer.eos_id()) erase_copies(answer_start);
  erase_copies(0);
  return encoding;
}

void end_with_one_eos(Encoding& encoding, int32_t eos, std::string_view text, size_t answer_start) {
  std::vector<int32_t>& ids = encoding.ids;
  std::vector<Span>& offsets = encoding.offsets;
  if (ids.size() > 1 && ids.back() == eos && offsets.back().end == 0)  // The tokenizer added it.
    erase_tokens(encoding, std::ssize(ids) - 1, std::ssize(ids));
  const size_t visible_end = text::skip_white_space_backward(text, text.size());
  int64_t end = std::ssize(ids);
  while (end > 0 && ids[end - 1] != eos && offsets[end - 1].begin >= visible_end) --end;
  int64_t first = end;
  while (first > 0 && ids[first - 1] == eos && offsets[first - 1].end > answer_start) --first;
  if (first < end) return erase_tokens(encoding, first + 1, end);
  ids.push_back(eos);
  offsets.emplace_back();
}

}  // namespace peftrun
