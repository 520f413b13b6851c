#include "text/jinja/marked_text.hpp"

#include <algorithm>

#include "text/jinja/fault.hpp"

namespace peftrun::jinja {
namespace {

void check_size(size_t bytes, size_t marks) {
  if (bytes > kMaxTextBytes || marks > kMaxItems)
    throw Fault("the template makes a text of more than {} MiB", kMaxTextBytes >> 20U);
}

bool continues(const Mark& last, const Mark& next) {
  return last.label == next.label && next.label != kGenerated && last.span.end == next.span.begin &&
         last.source.end == next.source.begin && last.is_verbatim() && next.is_verbatim();
}

}  // namespace

MarkedText::MarkedText(std::string bytes) : bytes_(std::move(bytes)) {
  check_size(size(), 0);
  count_bytes();
}

void MarkedText::count_bytes() { held_.set(kOverheadBytes + bytes_.capacity() + bytes_of(marks_)); }

void MarkedText::append(std::string_view bytes) {
  check_size(size() + bytes.size(), 0);
  spend(1);
  bytes_ += bytes;
  count_bytes();
}

void MarkedText::append(const MarkedText& other) {
  check_size(size() + other.size(), marks_.size() + other.marks_.size());
  for (Mark mark : other.marks_) {
    mark.span = {mark.span.begin + size(), mark.span.end + size()};
    if (!marks_.empty() && continues(marks_.back(), mark)) {
      marks_.back().span.end = mark.span.end;
      marks_.back().source.end = mark.source.end;
    } else {
      marks_.push_back(mark);
    }
  }
  spend(1 + other.marks_.size());
  bytes_ += other.bytes_;
  count_bytes();
}

MarkedText MarkedText::part(size_t begin, size_t end) const {
  MarkedText result(bytes_.substr(begin, end - begin));
  spend(2 + marks_.size());
  result.is_markup_ = is_markup_;
  for (const Mark& mark : marks_) {
    const auto& [span, label, source] = mark;
    const size_t from = std::max(span.begin, begin);
    const size_t to = std::min(span.end, end);
    // An empty mark still says where an empty or stripped text went.
    if (from > to || (from == to && span.begin != span.end && begin != end)) continue;
    const Span kept{source.begin + from - span.begin, source.begin + to - span.begin};
    result.marks_.push_back({{from - begin, to - begin}, label, mark.is_verbatim() ? kept : source});
  }
  result.count_bytes();
  return result;
}

MarkedText MarkedText::respelled(std::string bytes) const {
  MarkedText result(std::move(bytes));
  const auto move = [&](size_t at) { return at == size() ? result.size() : std::min(at, result.size()); };
  result.is_markup_ = is_markup_;
  for (const auto& [span, label, source] : marks_)
    result.marks_.push_back({{move(span.begin), move(span.end)}, label, source});
  result.count_bytes();
  return result;
}

}  // namespace peftrun::jinja
