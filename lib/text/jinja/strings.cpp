#include "text/jinja/strings.hpp"

#include <utf8proc.h>

#include <algorithm>

#include "text/jinja/fault.hpp"
#include "text/unicode.hpp"

namespace peftrun::jinja {
namespace {

using text::character_at;
using text::character_before;

bool starts_character(char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) != 0x80; }

utf8proc_category_t category(char32_t code) { return utf8proc_category(static_cast<int32_t>(code)); }

bool ends_line(char32_t code) {
  return (code >= '\n' && code <= '\r') || (code >= 0x1C && code <= 0x1E) || code == 0x85 || code == 0x2028 ||
         code == 0x2029;
}

// The first or the last separator in `text`.
std::optional<Span> find_separator(std::string_view text, std::optional<std::string_view> separator,
                                   Side side) {
  if (separator) {
    const size_t at = find_text(text, *separator, side);
    return at == std::string_view::npos ? std::nullopt : std::optional(Span{at, at + separator->size()});
  }
  for (size_t passed = 0; passed < text.size();) {
    const size_t at = side == Side::kLeft ? passed : text.size() - passed;
    const auto [code, size] = side == Side::kLeft ? character_at(text, at) : character_before(text, at);
    if (is_space(code)) return side == Side::kLeft ? Span{at, at + size} : Span{at - size, at};
    passed += size;
    spend(1);
  }
  return std::nullopt;
}

void add_part(std::vector<MarkedText>& parts, MarkedText part) {
  if (parts.size() >= kMaxItems) throw Fault("the template cuts a text into more than {} parts", kMaxItems);
  parts.push_back(std::move(part));
}

}  // namespace

int64_t count_characters(std::string_view text) { return std::ranges::count_if(text, starts_character); }

std::vector<size_t> character_starts(std::string_view text) {
  spend(text.size() / 4);
  const Held held((text.size() + 1) * sizeof(size_t));
  std::vector<size_t> starts;
  starts.reserve(text.size() + 1);
  for (size_t at = 0; at < text.size(); ++at) {
    if (starts_character(text[at])) starts.push_back(at);
  }
  starts.push_back(text.size());
  return starts;
}

bool is_space(char32_t code) { return text::is_white_space(code) || (code >= 0x1C && code <= 0x1F); }

bool is_printable(char32_t code) {
  const utf8proc_category_t kind = category(code);
  return code == ' ' || (kind != UTF8PROC_CATEGORY_CN && kind < UTF8PROC_CATEGORY_ZS);
}

bool is_letter(char32_t code) {
  return category(code) >= UTF8PROC_CATEGORY_LU && category(code) <= UTF8PROC_CATEGORY_LO;
}
bool is_digit(char32_t code) { return category(code) == UTF8PROC_CATEGORY_ND; }
bool is_upper(char32_t code) { return category(code) == UTF8PROC_CATEGORY_LU; }
bool is_lower(char32_t code) { return category(code) == UTF8PROC_CATEGORY_LL; }

size_t find_text(std::string_view text, std::string_view wanted, Side side) {
  if (wanted.size() > text.size()) return std::string_view::npos;
  if (wanted.empty()) return side == Side::kLeft ? 0 : text.size();
  // Each candidate is paid for: a text and a word that nearly match everywhere take the product of their
  // sizes.
  for (std::string_view starts = text.substr(0, text.size() - wanted.size() + 1);;) {
    const size_t found = side == Side::kLeft ? starts.find(wanted[0]) : starts.rfind(wanted[0]);
    if (found == std::string_view::npos) {
      spend(starts.size() / kBytesPerStep);
      return found;
    }
    const size_t at = starts.data() - text.data() + found;
    const size_t passed = side == Side::kLeft ? found : starts.size() - found;
    spend(1 + (passed + wanted.size()) / kBytesPerStep);
    if (text.substr(at).starts_with(wanted)) return at;
    starts = side == Side::kLeft ? starts.substr(found + 1) : starts.substr(0, found);
  }
}

Span stripped(std::string_view text, Side side, std::optional<std::string_view> characters) {
  const auto goes = [&](size_t at, text::Character character) {
    spend(1);
    return characters ? find_text(*characters, text.substr(at, character.size), Side::kLeft) !=
                            std::string_view::npos
                      : is_space(character.code);
  };
  Span rest{0, text.size()};
  while (side != Side::kRight && rest.begin < rest.end) {
    const text::Character first = character_at(text, rest.begin);
    if (!goes(rest.begin, first)) break;
    rest.begin += first.size;
  }
  while (side != Side::kLeft && rest.begin < rest.end) {
    const text::Character last = character_before(text, rest.end);
    if (!goes(rest.end - last.size, last)) break;
    rest.end -= last.size;
  }
  return rest;
}

std::vector<MarkedText> split(const MarkedText& text, std::optional<std::string_view> separator, int64_t most,
                              Side side) {
  if (separator && separator->empty()) throw Fault("the separator is empty");
  std::vector<MarkedText> parts;
  Span rest{0, text.size()};
  const auto view = [&] { return std::string_view(text.str()).substr(rest.begin, rest.end - rest.begin); };
  for (;; --most) {
    if (!separator) {
      const Span kept = stripped(view(), side);
      rest = {rest.begin + kept.begin, rest.begin + kept.end};
    }
    const std::optional<Span> found = most == 0 ? std::nullopt : find_separator(view(), separator, side);
    if (!found) break;
    const Span before{rest.begin, rest.begin + found->begin};
    const Span after{rest.begin + found->end, rest.end};
    const Span taken = side == Side::kLeft ? before : after;
    add_part(parts, text.part(taken.begin, taken.end));
    rest = side == Side::kLeft ? after : before;
  }
  if (separator || rest.begin < rest.end) parts.push_back(text.part(rest.begin, rest.end));
  if (side == Side::kRight) std::ranges::reverse(parts);
  return parts;
}

std::vector<MarkedText> split_lines(const MarkedText& text, bool keep_ends) {
  spend(text.size());
  std::vector<MarkedText> lines;
  size_t begin = 0;
  for (size_t at = 0; at < text.size();) {
    const auto [code, size] = character_at(text.str(), at);
    const size_t next = at + (text.str().compare(at, 2, "\r\n") == 0 ? 2 : size);
    if (ends_line(code)) add_part(lines, text.part(std::exchange(begin, next), keep_ends ? next : at));
    at = next;
  }
  if (begin < text.size()) lines.push_back(text.part(begin, text.size()));
  return lines;
}

MarkedText replace(const MarkedText& text, std::string_view old, const MarkedText& with, int64_t most) {
  MarkedText result;
  size_t copied = 0;
  const auto next_from = [&](size_t from) {
    const size_t found = find_text(std::string_view(text.str()).substr(from), old, Side::kLeft);
    return found == std::string::npos ? found : from + found;
  };
  for (size_t at = next_from(0); at != std::string::npos && most != 0; --most) {
    result.append(text.part(copied, at));
    copied = at + old.size();
    // Text without marks of its own is another spelling of what it replaces.
    const bool respells = !old.empty() && with.size() > 0 && with.marks().empty();
    result.append(respells ? text.part(at, copied).respelled(with.str()) : with);
    if (old.empty() && at == text.size()) break;
    at = next_from(old.empty() ? at + character_at(text.str(), at).size : copied);
  }
  result.append(text.part(copied, text.size()));
  return std::move(result).as_markup(text.is_markup());
}

MarkedText recase(const MarkedText& text, Case wanted) {
  constexpr char32_t kSharpS = 0xDF;  // Its upper case is two letters.
  spend(text.size());
  std::string result;
  bool starts_word = true;
  for (size_t at = 0; at < text.size();) {
    const auto [code, size] = character_at(text.str(), at);
    const bool raises = wanted == Case::kUpper || (starts_word && wanted != Case::kLower);
    if (raises && code == kSharpS) {
      result += wanted == Case::kUpper || wanted == Case::kTitleFilter ? "SS" : "Ss";
    } else {
      const auto point = static_cast<int32_t>(code);
      result += text::to_utf8(raises ? utf8proc_toupper(point) : utf8proc_tolower(point));
    }
    starts_word = wanted == Case::kTitleMethod && !is_upper(code) && !is_lower(code);
    if (wanted == Case::kTitleFilter)
      starts_word = is_space(code) || std::u32string_view(U"-({[<").find(code) != std::u32string_view::npos;
    at += size;
  }
  return text.respelled(std::move(result));
}

MarkedText pad(const MarkedText& text, int64_t width, Side side, std::string_view fill) {
  if (count_characters(fill) != 1) throw Fault("the fill must be one character");
  const int64_t missing = std::max(width, count_characters(text.str())) - count_characters(text.str());
  int64_t before = side == Side::kLeft ? missing : 0;
  if (side == Side::kBoth) before = missing / 2 + (missing % 2) * (width % 2);
  MarkedText result;
  for (int64_t i = 0; i < before; ++i) result.append(fill);
  result.append(text);
  for (int64_t i = before; i < missing; ++i) result.append(fill);
  return std::move(result).as_markup(text.is_markup());
}

}  // namespace peftrun::jinja
