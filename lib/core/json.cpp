#include "core/json.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/files/files.hpp"
#include "core/ordered_json.hpp"

namespace peftrun {
namespace {

// Copying, comparing and printing a value recurse, so unbounded nesting would overflow the stack.
constexpr int kMaxDepth = 200;
// Three bytes of text can take a hundred in memory. A tokenizer of 262,000 tokens has about 2 million.
constexpr int64_t kMaxValues = 16'000'000;
constexpr size_t kMaxOrderedKeys = 10'000;

void check_size(std::string_view text, std::string_view source, int64_t line) {
  int64_t depth = 0;
  int64_t values = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char letter = text[i];
    if (letter == '\n') ++line;
    if (letter == '"') in_string = !in_string;
    if (in_string) {
      if (letter == '\\') ++i;
    } else if ((letter == ',' || letter == '[' || letter == '{') && ++values > kMaxValues) {
      throw InputError("{}:{}: the JSON has more than the limit of {} values; split it", source, line,
                       kMaxValues);
    } else if (letter == ']' || letter == '}') {
      --depth;
    } else if ((letter == '[' || letter == '{') && ++depth > kMaxDepth) {
      throw InputError("{}:{}: the JSON is nested more than {} levels deep; flatten it", source, line,
                       kMaxDepth);
    }
  }
}

void check_keys(const Json& value, std::string_view source) {
  if (value.is_object() && value.size() > kMaxOrderedKeys) {
    throw InputError("{}: a JSON object has more than the limit of {} keys; give them as a list", source,
                     kMaxOrderedKeys);
  }
  if (!value.is_structured()) return;
  for (const Json& member : value) check_keys(member, source);
}

// The library's own explanation, without its error number, its position and the text that it quotes.
std::string_view cause_of(const Json::exception& error) {
  std::string_view cause = error.what();
  for (const std::string_view prefix_end : {"] ", " - "}) {
    const size_t at = cause.find(prefix_end);
    if (at != std::string_view::npos) cause.remove_prefix(at + prefix_end.size());
  }
  return cause.substr(0, std::min<size_t>(cause.find("; last read"), 200));
}

// Python writes infinity as a bare word, which is not JSON. transformers 5 writes and reads this object.
std::string with_infinity_as_object(std::string_view text) {
  constexpr std::string_view kWord = "Infinity";
  std::string changed;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    if (!in_string && text.substr(i).starts_with(kWord)) {
      changed += R"({"__float__":"Infinity"})";
      i += kWord.size() - 1;
      continue;
    }
    changed += text[i];
    if (text[i] == '"') in_string = !in_string;
    if (in_string && text[i] == '\\' && i + 1 < text.size()) changed += text[++i];
  }
  return changed;
}

}  // namespace

Json parse_json(std::string_view text, std::string_view source, int64_t first_line) {
  check_size(text, source, first_line);
  try {
    return Json::parse(text);
  } catch (const Json::parse_error& error) {
    const std::string_view before = text.substr(0, error.byte > 0 ? error.byte - 1 : 0);
    const int64_t line = first_line + std::ranges::count(before, '\n');
    if (before.size() == text.size()) {
      throw InputError("{}:{}: the JSON ends too early, as if it was cut off; complete it or fetch it again",
                       source, line);
    }
    const size_t column = before.size() - (before.rfind('\n') + 1) + 1;
    throw InputError("{}:{}: invalid JSON at column {}: {}; correct it", source, line, column,
                     cause_of(error));
  } catch (const Json::exception& error) {
    throw InputError("{}:{}: invalid JSON: {}; correct it", source, first_line, cause_of(error));
  }
}

OrderedJson in_written_order(const Json& value, std::string_view text, std::string_view source) {
  check_keys(value, source);
  return OrderedJson::parse(text);
}

Json read_json_object(const std::filesystem::path& path) {
  std::string text = read_text_file(path);
  if (path.filename() == "config.json") text = with_infinity_as_object(text);
  Json value = parse_json(text, path.string());
  if (!value.is_object()) {
    throw InputError("{}: it holds a JSON {}, not an object; check that it is the right file", path.string(),
                     value.type_name());
  }
  return value;
}

}  // namespace peftrun
