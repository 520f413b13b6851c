#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "text/jinja/marked_text.hpp"

// Python's operations on strings, which count in characters. They keep the marks.
namespace peftrun::jinja {

int64_t count_characters(std::string_view text);
// The byte at which each character starts, and then the text's size.
std::vector<size_t> character_starts(std::string_view text);

bool is_space(char32_t code);
bool is_printable(char32_t code);
bool is_letter(char32_t code);
bool is_digit(char32_t code);
bool is_upper(char32_t code);
bool is_lower(char32_t code);

enum class Side { kLeft, kRight, kBoth };

// The first or the last place of `wanted` in `text`, or npos.
size_t find_text(std::string_view text, std::string_view wanted, Side side);

// What is left without any of `characters`, or else white space, at the ends.
Span stripped(std::string_view text, Side side, std::optional<std::string_view> characters = std::nullopt);

// Without a separator it splits at runs of white space. A negative `most` sets no limit on the cuts, which
// are made from `side`.
std::vector<MarkedText> split(const MarkedText& text, std::optional<std::string_view> separator, int64_t most,
                              Side side);
std::vector<MarkedText> split_lines(const MarkedText& text, bool keep_ends);
MarkedText replace(const MarkedText& text, std::string_view old, const MarkedText& with, int64_t most);

// The method `title` starts a word after any character without case; the filter only after a space, a hyphen
// or an opening bracket.
enum class Case { kUpper, kLower, kCapitalized, kTitleMethod, kTitleFilter };
MarkedText recase(const MarkedText& text, Case wanted);

// Fills `side` up to `width` characters.
MarkedText pad(const MarkedText& text, int64_t width, Side side, std::string_view fill);

}  // namespace peftrun::jinja
