#include "data/readers/json_rows.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "core/error.hpp"
#include "core/json.hpp"
#include "core/text_decoder.hpp"

namespace peftrun {
namespace {

// Finds the end of one object or string. A broken one must not swallow the rows after it, so it also ends
// where JSON could not go on: at a line break inside a string, or at a brace that follows a value on an
// earlier line.
class ObjectEnd {
 public:
  std::optional<size_t> find(std::string_view bytes) {
    for (size_t i = next_to_see(bytes, 0); i < bytes.size(); i = next_to_see(bytes, i + 1)) {
      const char byte = bytes[i];
      if (in_string_) {
        if (byte == '\n') return i;
        if (std::exchange(escaped_, false)) continue;
        escaped_ = byte == '\\';
        in_string_ = byte != '"';
        if (!in_string_ && depth_ == 0) return i + 1;
        continue;
      }
      if (byte == '\n') on_new_line_ = true;
      if (byte == ' ' || byte == '\t' || byte == '\n') continue;
      if (byte == '{' && on_new_line_ && last_ != ',' && last_ != '[' && last_ != ':') return i;
      if (byte == '{' || byte == '[') ++depth_;
      if ((byte == '}' || byte == ']') && --depth_ == 0) return i + 1;
      in_string_ = byte == '"';
      on_new_line_ = false;
      last_ = byte;
    }
    return std::nullopt;
  }

 private:
  // Most of a row is the plain text of its strings.
  size_t next_to_see(std::string_view bytes, size_t i) const {
    if (!in_string_ || escaped_) return i;
    while (i < bytes.size() && bytes[i] != '"' && bytes[i] != '\\' && bytes[i] != '\n') ++i;
    return i;
  }

  int64_t depth_ = 0;
  char last_ = 0;  // Outside strings, and not white space.
  bool in_string_ = false;
  bool escaped_ = false;
  bool on_new_line_ = false;
};

// Finds where the value of one member of an object starts, without holding the members before it.
class MemberStart {
 public:
  explicit MemberStart(std::string_view name) : name_(name) {}

  std::optional<size_t> find(std::string_view bytes) {
    for (size_t i = 0; i < bytes.size(); ++i) {
      const char byte = bytes[i];
      if (in_string_) {
        // An escape spells a byte in at most six.
        if (depth_ == 1 && string_.size() < 6 * name_.size() + 2) string_ += byte;
        in_string_ = escaped_ || byte != '"';
        escaped_ = !escaped_ && byte == '\\';
      } else if (byte == '"') {
        in_string_ = true;
        string_ = "\"";
      } else if (byte == '{' || byte == '[') {
        ++depth_;
      } else if (byte == '}' || byte == ']') {
        --depth_;
      } else if (byte == ':' && depth_ == 1 &&
                 Json::parse(string_, nullptr, /*allow_exceptions=*/false) == name_) {
        return i + 1;
      }
    }
    return std::nullopt;
  }

 private:
  std::string name_;
  std::string string_;  // The last one, as it is written.
  int64_t depth_ = 0;
  bool in_string_ = false;
  bool escaped_ = false;
};

// What may stand between rows, besides an array's brackets.
bool is_filler(char byte) {
  return byte == ',' || is_blank(byte) || std::ranges::count(kByteOrderMark, byte) > 0;
}

}  // namespace

JsonRows::JsonRows(const fs::path& path, const std::string& text_field, const ReadOptions& options)
    : text_(path, options.encoding) {
  if (options.field.empty()) return;
  text_key_ = json_string(text_field);
  enter_field(options.field);
}

void JsonRows::enter_field(const std::string& field) {
  MemberStart member(field);
  for (std::optional<size_t> start; !start && !text_.peek().empty();) {
    start = member.find(text_.peek());
    text_.consume(start.value_or(text_.peek().size()));
  }
  while (!text_.peek().empty() && is_blank(text_.peek().front())) text_.consume(1);
  if (!text_.peek().starts_with('[')) {
    throw InputError(
        "{}: it has no list named '{}', where its card says that the rows are; save them as JSON Lines",
        text_.path(), field);
  }
  array_line_ = text_.line();
  text_.consume(1);
}

std::optional<RawRow> JsonRows::next() {
  if (!find_row()) return std::nullopt;
  ++rows_;
  RawRow row{.line = text_.line(), .item = array_line_ > 0 ? rows_ : 0};
  const char first = text_.peek().front();
  if (first == '{') {
    row.json = read_value();
    check_first_line(row.json, row.line);
  } else if (first == '"' && !text_key_.empty()) {
    row.json = "{" + text_key_ + ":" + read_value() + "}";
  } else {
    row.json = text_.next_line().value_or("");
  }
  return row;
}

// False at the end.
bool JsonRows::find_row() {
  indent_ = 0;
  for (std::string_view ahead = text_.peek(); !ahead.empty(); ahead = text_.peek()) {
    if (!text_key_.empty() && array_line_ == 0) return false;  // The object's other members hold no rows.
    const auto skipped = static_cast<size_t>(std::ranges::find_if_not(ahead, is_filler) - ahead.begin());
    const size_t line_end = ahead.substr(0, skipped).rfind('\n');
    indent_ = line_end == std::string_view::npos ? indent_ + skipped : skipped - line_end - 1;
    text_.consume(skipped);
    if (skipped == ahead.size()) continue;
    if (ahead[skipped] != (array_line_ == 0 ? '[' : ']')) return true;
    array_line_ = array_line_ == 0 ? text_.line() : 0;
    text_.consume(1);
  }
  if (array_line_ > 0) {
    throw InputError(
        "{}:{}: the array is not closed after row {}, as if the file was cut off; complete it or fetch it "
        "again",
        text_.path(), array_line_, rows_);
  }
  return false;
}

std::string JsonRows::read_value() {
  ObjectEnd end;
  std::string json = text_.take_row([&](std::string_view bytes) { return end.find(bytes); },
                                    "split it, or if it wraps the rows, save them as an array");
  json.resize(json.find_last_not_of(" \t\n") + 1);
  return json;
}

// A line that was cut off after a comma, a colon or a bracket runs on into the next row, where the parser
// would find the fault. So a broken object whose second line starts as a row does is broken in its first.
void JsonRows::check_first_line(std::string_view json, int64_t line) const {
  const size_t end = json.find('\n');
  if (end == std::string_view::npos) return;
  const auto next =
      static_cast<size_t>(std::find_if_not(json.begin() + end, json.end(), is_filler) - json.begin());
  const std::string_view indent = json.substr(0, next).substr(json.rfind('\n', next) + 1);
  const bool starts_as_row =
      json.substr(next).starts_with('{') && without_byte_order_marks(indent).size() <= indent_;
  if (starts_as_row && !Json::accept(json)) parse_json(json.substr(0, end), text_.path(), line);
}

}  // namespace peftrun
