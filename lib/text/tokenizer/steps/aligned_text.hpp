#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "text/span.hpp"
#include "text/unicode.hpp"

namespace peftrun::text {

inline std::string_view slice(std::string_view text, Span span) {
  return text.substr(span.begin, span.end - span.begin);
}

// Valid UTF-8 in which each byte remembers the characters of the original text that it came from.
class AlignedText {
 public:
  AlignedText() = default;

  // A part of the original text itself.
  AlignedText(std::string_view original, Span part) {
    reserve(part.end - part.begin);
    for (size_t position = part.begin; position < part.end;) {
      const Span character{position, position + character_at(original, position).size};
      append(slice(original, character), character);
      position = character.end;
    }
  }

  std::string_view view() const { return bytes_; }
  size_t size() const { return bytes_.size(); }

  // Where these bytes came from. An empty span came from nothing, at the end of what precedes it.
  Span origin(Span span) const {
    if (span.begin < span.end) return {origins_[span.begin].begin, origins_[span.end - 1].end};
    const size_t position = span.begin > 0 ? origins_[span.begin - 1].end : origins_.front().begin;
    return {position, position};
  }

  void reserve(size_t bytes) {
    bytes_.reserve(bytes);
    origins_.reserve(bytes);
  }

  void append(std::string_view bytes, Span origin) {
    bytes_ += bytes;
    for (size_t i = 0; i < bytes.size(); ++i)
      origins_.push_back({static_cast<uint32_t>(origin.begin), static_cast<uint32_t>(origin.end)});
  }

  void append(const AlignedText& source, Span span) {
    bytes_ += slice(source.bytes_, span);
    origins_.insert(origins_.end(), source.origins_.data() + span.begin, source.origins_.data() + span.end);
  }

  // Appends what is put before byte `position` of `source`. At the very start of the original text it came
  // from nothing. Elsewhere it belongs to the next character, which cannot be generated without it.
  void append_prefix(std::string_view prefix, const AlignedText& source, size_t position) {
    const Span next = source.origin({position, position + 1});
    append(prefix, next.begin == 0 ? Span{} : next);
  }

 private:
  // Half the size of a Span, since these are most of the tokenizer's memory.
  struct Origin {
    uint32_t begin;
    uint32_t end;
  };

  std::string bytes_;
  std::vector<Origin> origins_;
};

}  // namespace peftrun::text
