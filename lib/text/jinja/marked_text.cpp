#include "text/jinja/marked_text.hpp"

#include <algorithm>

#include "text/jinja/fault.hpp"

namespace peftrun::jinja {
namespace {

void check_size(size_t bytes, size_t marks) {
  if (bytes > kMaxTextBytes || marks > kMaxItems)
    throw Fault("the template makes a text of more than {} MiB", kMaxTextBytes >> 20U);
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
  for (const auto& [span, label] : other.marks_) {
    const Span moved{span.begin + size(), span.end + size()};
    const bool continues =
        !marks_.empty() && marks_.back().label == label && marks_.back().span.end == moved.begin;
    if (continues && label != kGenerated) {
      marks_.back().span.end = moved.end;
    } else {
      marks_.push_back({moved, label});
    }
  }
  spend(1 + other.marks_.size());
  bytes_ += other.bytes_;
  count_bytes();
}

MarkedText MarkedText::part(size_t begin, size_t end) const {
  MarkedText result(bytes_.substr(begin, end - begin));
  spend(2 + marks_.size());
  for (const auto& [span, label] : marks_) {
    const size_t from = std::max(span.begin, begin);
    const size_t to = std::min(span.end, end);
    // An empty mark still says where an empty or stripped text went.
    if (from < to || (from == to && (span.begin == span.end || begin == end)))
      result.marks_.push_back({{from - begin, to - begin}, label});
  }
  result.count_bytes();
  return result;
}

MarkedText MarkedText::respelled(std::string bytes) const {
  MarkedText result(std::move(bytes));
  const auto move = [&](size_t at) { return at == size() ? result.size() : std::min(at, result.size()); };
  for (const auto& [span, label] : marks_)
    result.marks_.push_back({{move(span.begin), move(span.end)}, label});
  result.count_bytes();
  return result;
}

}  // namespace peftrun::jinja
