#include "core/strings.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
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

}  // namespace

std::string nearest_name(std::string_view word, std::span<const std::string> candidates) {
  const auto nearest = std::ranges::min_element(
      candidates, {}, [&](const std::string& candidate) { return edit_distance(word, candidate); });
  return nearest == candidates.end() ? std::string() : *nearest;
}

std::string escape_controls(std::string_view text) {
  std::string escaped;
  unsigned char previous = 0;
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    // U+0080 to U+009F are controls too: U+009B does what ESC [ does.
    const bool is_wide_control = std::exchange(previous, byte) == 0xc2 && byte >= 0x80 && byte < 0xa0;
    if (is_wide_control) escaped.pop_back();
    if ((byte < 0x20 && letter != '\n') || byte == 0x7f || is_wide_control) {
      escaped += fmt::format("\\x{:02x}", byte);
    } else {
      escaped += letter;
    }
  }
  return escaped;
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
