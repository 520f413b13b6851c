#include "core/markup.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <nlohmann/json.hpp>

#include "core/json.hpp"
#include "core/strings.hpp"

namespace peftrun {
namespace {

std::string replace_all(std::string_view text, char letter, std::string_view replacement) {
  std::string result;
  for (const char& next : text) result += next == letter ? replacement : std::string_view(&next, 1);
  return result;
}

std::string on_one_line(std::string_view text) { return replace_all(escape_controls(text), '\n', "\\x0a"); }

// A file's name may hold any bytes, and Markdown is UTF-8.
std::string as_utf8(const std::string& text) {
  return Json::parse(Json(text).dump(-1, ' ', false, Json::error_handler_t::replace));
}

}  // namespace

std::string shell_path(std::string_view path) {
  const std::string word = (path.starts_with('-') ? "./" : "") + std::string(path);
  const auto is_plain = [](char letter) {
    return std::isalnum(static_cast<unsigned char>(letter)) != 0 ||
           std::string_view("_./-+:@%,").find(letter) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return word;
  if (on_one_line(word) == word) return "'" + replace_all(word, '\'', "'\\''") + "'";
  return "$'" + on_one_line(replace_all(replace_all(word, '\\', "\\\\"), '\'', "\\'")) + "'";
}

std::string markdown_text(std::string_view text) {
  std::string escaped;
  for (const char letter : as_utf8(on_one_line(text))) {
    if (std::string_view("\\`*_[]<>|&#~$").find(letter) != std::string_view::npos) escaped += '\\';
    escaped += letter;
  }
  return escaped;
}

std::string markdown_block(std::string_view language, std::string_view text) {
  std::string fence = "```";
  while (text.find(fence) != std::string_view::npos) fence += '`';
  return fmt::format("{0}{1}\n{2}{0}\n", fence, language, as_utf8(escape_controls(text)));
}

}  // namespace peftrun
