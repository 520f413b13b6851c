#include "text/tokenizer/steps/normal_form.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <optional>
#include <utility>
#include <vector>

#include "core/error.hpp"

namespace peftrun::text {
namespace {

// The tokenizers library normalizes by Unicode 9, so it leaves these later marks and composites as they are.
constexpr CodeRange kAfterUnicode9[] = {
    {0x07FD, 0x07FD},   {0x0897, 0x089F},   {0x08CA, 0x08D3},   {0x09FE, 0x09FE},   {0x0C3C, 0x0C3C},
    {0x0D3B, 0x0D3C},   {0x0EBA, 0x0EBA},   {0x1715, 0x1715},   {0x1ABF, 0x1ADD},   {0x1AE0, 0x1AEB},
    {0x1DF6, 0x1DFA},   {0x32FF, 0x32FF},   {0xA7F1, 0xA7F4},   {0xA82C, 0xA82C},   {0xAB69, 0xAB69},
    {0x105C9, 0x105C9}, {0x105E4, 0x105E4}, {0x10781, 0x10785}, {0x10787, 0x107B0}, {0x107B2, 0x107BA},
    {0x10D24, 0x10D27}, {0x10D69, 0x10D6D}, {0x10EAB, 0x10EAC}, {0x10EFA, 0x10EFB}, {0x10EFD, 0x10EFF},
    {0x10F46, 0x10F50}, {0x10F82, 0x10F85}, {0x11070, 0x11070}, {0x1133B, 0x1133B}, {0x11383, 0x11383},
    {0x11385, 0x11385}, {0x1138E, 0x1138E}, {0x11391, 0x11391}, {0x113C5, 0x113C5}, {0x113C7, 0x113C8},
    {0x113CE, 0x113D0}, {0x1145E, 0x1145E}, {0x11839, 0x1183A}, {0x11938, 0x11938}, {0x1193D, 0x1193E},
    {0x11943, 0x11943}, {0x119E0, 0x119E0}, {0x11A34, 0x11A34}, {0x11A47, 0x11A47}, {0x11A99, 0x11A99},
    {0x11D42, 0x11D42}, {0x11D44, 0x11D45}, {0x11D97, 0x11D97}, {0x11F41, 0x11F42}, {0x16121, 0x16128},
    {0x1612F, 0x1612F}, {0x16D68, 0x16D6A}, {0x16FF0, 0x16FF1}, {0x1CCD6, 0x1CCF9}, {0x1E030, 0x1E06D},
    {0x1E08F, 0x1E08F}, {0x1E130, 0x1E136}, {0x1E2AE, 0x1E2AE}, {0x1E2EC, 0x1E2EF}, {0x1E4EC, 0x1E4EF},
    {0x1E5EE, 0x1E5EF}, {0x1E6E3, 0x1E6E3}, {0x1E6E6, 0x1E6E6}, {0x1E6EE, 0x1E6EF}, {0x1E6F5, 0x1E6F5},
    {0x1F16C, 0x1F16C}, {0x1FBF0, 0x1FBF9}};

constexpr char32_t kFirstCombiningMark = 0x300;
constexpr int kLongestDecomposition = 18;  // That of U+FDFA.

struct Letter {
  char32_t code;
  int combining_class;  // 0 for a starter.
  Span origin;
};

int combining_class_of(char32_t code) {
  if (code < kFirstCombiningMark || contains(kAfterUnicode9, code)) return 0;
  return utf8proc_get_property(static_cast<utf8proc_int32_t>(code))->combining_class;
}

std::vector<Letter> decompose(const AlignedText& text, bool compatibility) {
  const auto options =
      static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (compatibility ? UTF8PROC_COMPAT : 0));
  std::vector<Letter> letters;
  letters.reserve(text.size());
  for (size_t position = 0; position < text.size();) {
    const auto [code, size] = character_at(text.view(), position);
    const Span origin = text.origin({position, position + size});
    position += size;
    if (code < 0x80 || contains(kAfterUnicode9, code)) {
      letters.push_back({code, 0, origin});
      continue;
    }
    std::array<utf8proc_int32_t, kLongestDecomposition> parts{};
    const auto count = utf8proc_decompose_char(static_cast<utf8proc_int32_t>(code), parts.data(),
                                               kLongestDecomposition, options, nullptr);
    ensure(count > 0 && count <= kLongestDecomposition, "a character decomposes into a few others");
    for (const utf8proc_int32_t part : std::span(parts.data(), count)) {
      letters.push_back({static_cast<char32_t>(part), combining_class_of(part), origin});
    }
  }
  return letters;
}

// Sorts each run of marks by class. Marks that change places share the origin of their whole run.
void order_marks(std::vector<Letter>& letters) {
  for (auto first = letters.begin(); first != letters.end();) {
    const auto last = std::ranges::find(first, letters.end(), 0, &Letter::combining_class);
    const std::span marks(first, last);
    if (!std::ranges::is_sorted(marks, {}, &Letter::combining_class)) {
      const Span origin{marks.front().origin.begin, marks.back().origin.end};
      std::ranges::stable_sort(marks, {}, &Letter::combining_class);
      for (Letter& mark : marks) mark.origin = origin;
    }
    first = last == letters.end() ? last : last + 1;
  }
}

std::optional<char32_t> composite_of(char32_t starter, char32_t next) {
  if (next < kFirstCombiningMark) return std::nullopt;
  std::array pair{static_cast<utf8proc_int32_t>(starter), static_cast<utf8proc_int32_t>(next)};
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  if (utf8proc_normalize_utf32(pair.data(), 2, options) != 1) return std::nullopt;
  const auto composite = static_cast<char32_t>(pair[0]);
  return contains(kAfterUnicode9, composite) ? std::nullopt : std::optional(composite);
}

void compose(std::vector<Letter>& letters) {
  std::optional<size_t> starter;
  size_t kept = 0;
  for (const Letter letter : letters) {
    // A mark in between blocks the pair unless its class is lower.
    if (starter && (*starter + 1 == kept || letters[kept - 1].combining_class < letter.combining_class)) {
      if (const auto composite = composite_of(letters[*starter].code, letter.code)) {
        letters[*starter].code = *composite;
        letters[*starter].origin.end = letter.origin.end;
        continue;
      }
    }
    if (letter.combining_class == 0) starter = kept;
    letters[kept++] = letter;
  }
  letters.resize(kept);
}

}  // namespace

AlignedText to_normal_form(AlignedText text, NormalForm form) {
  const auto is_ascii = [](char byte) { return static_cast<unsigned char>(byte) < 0x80; };
  if (std::ranges::all_of(text.view(), is_ascii)) return text;

  std::vector<Letter> letters = decompose(text, form.compatibility);
  order_marks(letters);
  if (form.composed) compose(letters);

  AlignedText result;
  result.reserve(text.size());
  size_t end = 0;  // A composite may have taken a mark from beyond the next letter; ends must not go back.
  for (const Letter& letter : letters) {
    end = std::max(end, letter.origin.end);
    result.append(to_utf8(letter.code), {letter.origin.begin, end});
  }
  // Text that was normal already keeps its finer origins.
  return result.view() == text.view() ? std::move(text) : std::move(result);
}

AlignedText to_lower_case(const AlignedText& text) {
  constexpr char32_t kDottedCapitalI = 0x130;  // The one character whose lower case is two.
  AlignedText result;
  result.reserve(text.size());
  for (size_t position = 0; position < text.size();) {
    const auto [code, size] = character_at(text.view(), position);
    const Span origin = text.origin({position, position + size});
    result.append(to_utf8(utf8proc_tolower(static_cast<utf8proc_int32_t>(code))), origin);
    if (code == kDottedCapitalI) result.append(to_utf8(0x307), origin);
    position += size;
  }
  return result;
}

}  // namespace peftrun::text
