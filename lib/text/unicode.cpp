#include "text/unicode.hpp"

#include <utf8proc.h>

#include <array>

namespace peftrun::text {
namespace {

// The tokenizers library takes punctuation from Unicode 8. These have become punctuation since.
constexpr CodeRange kLaterPunctuation[] = {
    {0x061D, 0x061D},   {0x09FD, 0x09FD},   {0x0A76, 0x0A76},   {0x0C77, 0x0C77},   {0x0C84, 0x0C84},
    {0x1B4E, 0x1B4F},   {0x1B7D, 0x1B7F},   {0x2E43, 0x2E4F},   {0x2E52, 0x2E5D},   {0x10D6E, 0x10D6E},
    {0x10EAD, 0x10EAD}, {0x10ED0, 0x10ED0}, {0x10F55, 0x10F59}, {0x10F86, 0x10F89}, {0x113D4, 0x113D5},
    {0x113D7, 0x113D8}, {0x1144B, 0x1144F}, {0x1145A, 0x1145B}, {0x1145D, 0x1145D}, {0x11660, 0x1166C},
    {0x116B9, 0x116B9}, {0x1183B, 0x1183B}, {0x11944, 0x11946}, {0x119E2, 0x119E2}, {0x11A3F, 0x11A46},
    {0x11A9A, 0x11A9C}, {0x11A9E, 0x11AA2}, {0x11B00, 0x11B09}, {0x11BE1, 0x11BE1}, {0x11C41, 0x11C45},
    {0x11C70, 0x11C71}, {0x11EF7, 0x11EF8}, {0x11F43, 0x11F4F}, {0x11FFF, 0x11FFF}, {0x12FF1, 0x12FF2},
    {0x16D6D, 0x16D6F}, {0x16E97, 0x16E9A}, {0x16FE2, 0x16FE2}, {0x1E5FF, 0x1E5FF}, {0x1E95E, 0x1E95F}};

// Symbols that Unicode counts as alphabetic: letters in circles and squares.
constexpr CodeRange kEnclosedLetters[] = {
    {0x24B6, 0x24E9}, {0x1F130, 0x1F149}, {0x1F150, 0x1F169}, {0x1F170, 0x1F189}};

bool has_category(char32_t code, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return first <= category && category <= last;
}

struct Sequence {
  size_t size;
  bool valid;
};

// The character at `position`, or else the longest run of bytes there that could have begun one.
Sequence sequence_at(std::string_view bytes, size_t position) {
  const auto lead = static_cast<unsigned char>(bytes[position]);
  if (lead < 0x80) return {1, true};
  if (lead < 0xC2 || lead > 0xF4) return {1, false};
  const size_t size = lead < 0xE0 ? 2 : (lead < 0xF0 ? 3 : 4);
  // The second byte's range rules out overlong forms, surrogates and codes above U+10FFFF.
  int low = lead == 0xE0 ? 0xA0 : (lead == 0xF0 ? 0x90 : 0x80);
  int high = lead == 0xED ? 0x9F : (lead == 0xF4 ? 0x8F : 0xBF);
  for (size_t i = 1; i < size; ++i, low = 0x80, high = 0xBF) {
    if (position + i == bytes.size()) return {i, false};
    const int next = static_cast<unsigned char>(bytes[position + i]);
    if (next < low || next > high) return {i, false};
  }
  return {size, true};
}

}  // namespace

Character character_before(std::string_view text, size_t position) {
  do {
    --position;
  } while ((static_cast<unsigned char>(text[position]) & 0xC0U) == 0x80);
  return character_at(text, position);
}

std::string to_utf8(char32_t code) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  const auto size = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes.data());
  return {bytes.begin(), bytes.begin() + size};
}

std::string repair_utf8(std::string_view bytes) {
  std::string text;
  for (size_t position = 0; position < bytes.size();) {
    const Sequence sequence = sequence_at(bytes, position);
    text += sequence.valid ? bytes.substr(position, sequence.size) : kReplacementCharacter;
    position += sequence.size;
  }
  return text;
}

bool is_white_space(char32_t code) {
  return (code >= '\t' && code <= '\r') || code == 0x85 ||
         has_category(code, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_numeric(char32_t code) { return has_category(code, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO); }

bool is_punctuation(char32_t code) {
  if (code < 0x80) return has_category(code, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_SO);
  if (code == 0x166D || code == 0x111C9) return true;  // They were punctuation in Unicode 8.
  return has_category(code, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PO) && !contains(kLaterPunctuation, code);
}

bool is_word_character(char32_t code) {
  const bool is_joiner = code == 0x200C || code == 0x200D;
  return has_category(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_NL) ||
         has_category(code, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PC) || is_joiner ||
         contains(kEnclosedLetters, code);
}

size_t skip_white_space(std::string_view text, size_t position) {
  while (position < text.size()) {
    const Character next = character_at(text, position);
    if (!is_white_space(next.code)) break;
    position += next.size;
  }
  return position;
}

size_t skip_white_space_backward(std::string_view text, size_t position) {
  while (position > 0) {
    const Character previous = character_before(text, position);
    if (!is_white_space(previous.code)) break;
    position -= previous.size;
  }
  return position;
}

}  // namespace peftrun::text
