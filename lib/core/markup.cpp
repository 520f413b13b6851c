#include "core/markup.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <nlohmann/json.hpp>
#include <utility>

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

std::string shell_word(std::string_view word) {
  const auto is_plain = [](char letter) {
    return std::isalnum(static_cast<unsigned char>(letter)) != 0 ||
           std::string_view("_./-+:@%,").find(letter) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return std::string(word);
  if (on_one_line(word) == word) return "'" + replace_all(word, '\'', "'\\''") + "'";
  std::string quoted = "$'";
  unsigned char previous = 0;
  for (const char letter : word) {
    const auto byte = static_cast<unsigned char>(letter);
    const bool may_be_wide_control = std::exchange(previous, byte) == 0xc2 || byte == 0xc2;
    if (byte < 0x20 || byte == 0x7f || may_be_wide_control) {
      quoted += letter == '\n' ? "\\n" : fmt::format("\\x{:02x}", byte);
    } else {
      quoted.append(letter == '\\' || letter == '\'' ? "\\" : "").push_back(letter);
    }
  }
  return quoted + "'";
}

std::string shell_path(const std::string& path) {
  return shell_word(path.starts_with('-') ? "./" + path : path);
}

std::string markdown_text(std::string_view text) {
  std::string escaped;
  for (const char letter : as_utf8(on_one_line(text))) {
    if (std::string_view("\\`*_[]<>|&#~$").find(letter) != std::string_view::npos) escaped += '\\';
    escaped += letter;
  }
  return escaped;
}

std::string xml_text(std::string_view text) {
  std::string safe;
  for (const char letter : escape_controls(text))
    safe += letter == '&'   ? "&amp;"
            : letter == '<' ? "&lt;"
            : letter == '>' ? "&gt;"
                            : std::string(1, letter);
  return safe;
}

std::string markdown_block(std::string_view language, std::string_view text) {
  std::string fence = "```";
  while (text.find(fence) != std::string_view::npos) fence += '`';
  return fmt::format("{0}{1}\n{2}{0}\n", fence, language, as_utf8(escape_controls(text)));
}

}  // namespace peftrun
