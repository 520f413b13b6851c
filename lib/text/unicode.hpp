#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>

// UTF-8, and classes of characters as the tokenizers library has them.
namespace peftrun::text {

constexpr std::string_view kReplacementCharacter = "\xEF\xBF\xBD";

struct Character {
  char32_t code;
  size_t size;  // In bytes.
};

// These two need valid UTF-8, and a position between characters.
inline Character character_at(std::string_view text, size_t position) {
  const auto lead = static_cast<unsigned char>(text[position]);
  if (lead < 0x80) return {lead, 1};
  const size_t size = lead < 0xE0 ? 2 : (lead < 0xF0 ? 3 : 4);
  char32_t code = lead & (0x7FU >> size);
  for (size_t i = 1; i < size; ++i)
    code = code << 6U | (static_cast<unsigned char>(text[position + i]) & 0x3FU);
  return {code, size};
}
Character character_before(std::string_view text, size_t position);

std::string to_utf8(char32_t code);

// Puts one U+FFFD for each cut-off character and each stray byte.
std::string repair_utf8(std::string_view bytes);

bool is_white_space(char32_t code);
bool is_numeric(char32_t code);
bool is_punctuation(char32_t code);
bool is_word_character(char32_t code);

// Where the white space that starts, or that ends, at `position` has its other end.
size_t skip_white_space(std::string_view text, size_t position);
size_t skip_white_space_backward(std::string_view text, size_t position);

struct CodeRange {
  char32_t first;
  char32_t last;
};

inline bool contains(std::span<const CodeRange> sorted_ranges, char32_t code) {
  const auto range = std::ranges::lower_bound(sorted_ranges, code, {}, &CodeRange::last);
  return range != sorted_ranges.end() && range->first <= code;
}

}  // namespace peftrun::text
