#include "data/readers/python_literal.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

#include "text/unicode.hpp"

namespace peftrun {
namespace {

constexpr int kMaxDepth = 200;

std::string_view without_indent(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
}

// Respells a literal. It is lenient, so the result must still be checked.
class Transcoder {
 public:
  explicit Transcoder(std::string_view text) : rest_(text) {}

  std::optional<std::string> run() {
    if (!value(0) || !without_indent(rest_).empty()) return std::nullopt;
    return std::move(json_);
  }

 private:
  bool take(char mark) {
    rest_ = without_indent(rest_);
    if (!rest_.starts_with(mark)) return false;
    rest_.remove_prefix(1);
    return true;
  }

  std::string_view take_bytes(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  bool value(int depth) {
    if (depth > kMaxDepth) return false;
    if (take('[')) return items(']', depth);
    if (take('(')) return items(')', depth);
    if (take('{')) return items('}', depth);
    if (take('\'')) return quoted('\'');
    if (take('"')) return quoted('"');
    const std::string_view word = take_bytes(rest_.find_first_of(" \t\r\n,:()[]{}'\""));
    const bool is_wrapper = word == "array" || word == "list" || word == "tensor" || word.starts_with("np.");
    if (is_wrapper && take('(')) return value(depth + 1) && skip_arguments();
    if (word == "None" || word == "nan") {
      json_ += "null";
    } else if (word == "True" || word == "np.True_") {
      json_ += "true";
    } else if (word == "False" || word == "np.False_") {
      json_ += "false";
    } else {
      json_.append(word).append(word.ends_with('.') ? "0" : "");
    }
    return !word.empty();
  }

  // NumPy puts no commas between an array's items.
  bool items(char close, int depth) {
    const bool is_dict = close == '}';
    json_ += is_dict ? '{' : '[';
    for (bool is_first = true; !take(close); is_first = false, take(',')) {
      if (!is_first) json_ += ',';
      if (!value(depth + 1)) return false;
      if (!is_dict) continue;
      json_ += ':';
      if (!take(':') || !value(depth + 1)) return false;
    }
    json_ += is_dict ? '}' : ']';
    return true;
  }

  // Such as ", shape=(0,), dtype=object)".
  bool skip_arguments() {
    int open = 1;
    for (; open > 0 && !rest_.empty(); rest_.remove_prefix(1))
      open += (rest_[0] == '(' ? 1 : 0) - (rest_[0] == ')' ? 1 : 0);
    return open == 0;
  }

  bool quoted(char quote) {
    json_ += '"';
    while (!rest_.empty()) {
      const char letter = take_bytes(1)[0];
      if (letter == quote) {
        json_ += '"';
        return true;
      }
      if (letter == '\\') {
        if (!escape()) return false;
      } else if (letter == '"' || static_cast<unsigned char>(letter) < ' ') {
        json_ += fmt::format("\\u{:04x}", static_cast<int>(letter));
      } else {
        json_ += letter;
      }
    }
    return false;
  }

  // JSON shares the others that repr() writes.
  bool escape() {
    const std::string_view letter = take_bytes(1);
    if (letter == "U") {
      const std::string_view digits = take_bytes(8);
      uint32_t code = 0;
      std::from_chars(digits.data(), digits.data() + digits.size(), code, 16);
      if (code < 0x10000 || code > 0x10FFFF) return false;
      json_ += text::to_utf8(code);
    } else if (letter == "x") {
      json_ += "\\u00";
    } else {
      json_.append(letter == "'" ? "" : "\\").append(letter);
    }
    return true;
  }

  std::string_view rest_;
  std::string json_;
};

}  // namespace

std::optional<std::string> literal_as_json(std::string_view text) {
  text = without_indent(text);
  if (!text.starts_with('[') && !text.starts_with('{')) return std::nullopt;
  if (nlohmann::json::accept(text)) return std::string(text);
  std::optional<std::string> json = Transcoder(text).run();
  return json && nlohmann::json::accept(*json) ? json : std::nullopt;
}

bool starts_as_messages(std::string_view text) {
  text = without_indent(text);
  if (!text.starts_with('[') || !without_indent(text.substr(1)).starts_with('{')) return false;
  const auto has = [&](std::string_view key) {
    return text.find(fmt::format("'{}':", key)) != std::string_view::npos ||
           text.find(fmt::format("\"{}\":", key)) != std::string_view::npos;
  };
  return (has("role") && has("content")) || (has("from") && has("value"));
}

}  // namespace peftrun
