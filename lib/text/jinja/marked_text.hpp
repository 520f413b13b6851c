#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "text/jinja/budget.hpp"
#include "text/span.hpp"

namespace peftrun::jinja {

struct Mark {
  Span span;  // May be empty.
  int32_t label = 0;
  Span source;  // The bytes of the labelled text that it stands for.

  // Each of its bytes stands for one of the source's.
  bool is_verbatim() const { return span.end - span.begin == source.end - source.begin; }
  bool operator==(const Mark&) const = default;
};

// The label of what a `generation` block wrote. Callers' own labels are not negative.
constexpr int32_t kGenerated = -1;

// UTF-8 text that remembers where its parts came from. Marks survive cutting and joining, so a caller that
// labels its variables finds them in the output by position, whatever their text is. No template can see
// them.
class MarkedText {
 public:
  MarkedText() = default;
  explicit MarkedText(std::string bytes);

  const std::string& str() const { return bytes_; }
  size_t size() const { return bytes_.size(); }
  const std::vector<Mark>& marks() const { return marks_; }

  void mark_all(int32_t label) { marks_.push_back({{0, size()}, label, {0, size()}}); }

  // As markup.hpp has it. Parts and other spellings of Markup are Markup, and appending changes nothing.
  bool is_markup() const { return is_markup_; }
  MarkedText as_markup(bool is_markup) && {
    is_markup_ = is_markup;
    return std::move(*this);
  }

  // Both throw Fault past kMaxTextBytes.
  void append(std::string_view bytes);
  void append(const MarkedText& other);

  MarkedText part(size_t begin, size_t end) const;

  // Another spelling of the same text, such as upper case. Marks keep their places, and their hold on the
  // end.
  MarkedText respelled(std::string bytes) const;

 private:
  void count_bytes();

  std::string bytes_;
  std::vector<Mark> marks_;
  Held held_;
  bool is_markup_ = false;
};

}  // namespace peftrun::jinja
