#include "core/strings.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <utf8proc.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <numeric>
#include <utility>
#include <vector>

namespace peftrun {
namespace {

size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), size_t{0});
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t replaced = diagonal + (letter == to[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

// Of the UTF-8 character that `text` starts with; 0 if it starts with none.
size_t character_size(std::string_view text) {
  if (static_cast<unsigned char>(text.front()) < 0x80) return 1;
  utf8proc_int32_t code = 0;
  const auto size =
      utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &code);
  return size < 0 ? 0 : size;
}

}  // namespace

std::string nearest_name(std::string_view word, std::span<const std::string> candidates) {
  const auto nearest = std::ranges::min_element(
      candidates, {}, [&](const std::string& candidate) { return edit_distance(word, candidate); });
  return nearest == candidates.end() ? std::string() : *nearest;
}

std::optional<size_t> find_invalid_utf8(std::string_view bytes) {
  for (size_t position = 0; position < bytes.size();) {
    const size_t size = character_size(bytes.substr(position));
    if (size == 0) return position;
    position += size;
  }
  return std::nullopt;
}

std::string escape_controls(std::string_view text) {
  std::string escaped;
  while (!text.empty()) {
    const std::string_view character = text.substr(0, std::max<size_t>(character_size(text), 1));
    text.remove_prefix(character.size());
    // U+0080 to U+009F are controls too, and some terminals obey them as lone bytes.
    const auto last = static_cast<unsigned char>(character.back());
    const bool is_control = (last < 0x20 && last != '\n') || (last >= 0x7f && last < 0xa0);
    if (is_control && (character.size() == 1 || character.starts_with('\xc2'))) {
      escaped += fmt::format("\\x{:02x}", last);
    } else {
      escaped += character;
    }
  }
  return escaped;
}

bool is_one_of(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return lower;
}

std::string join(std::span<const std::string> items, std::string_view separator) {
  return fmt::format("{}", fmt::join(items, separator));
}

std::optional<std::string> environment_variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

}  // namespace peftrun
