#include "data/json_rows.hpp"

#include <algorithm>
#include <utility>

#include "core/error.hpp"

namespace peftrun {
namespace {

// Finds the end of one object. A broken one must not swallow the rows after it, so it also ends where JSON
// could not go on: at a line break inside a string, or at a brace that follows a value on an earlier line.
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

// What may stand between rows, besides an array's brackets.
bool is_filler(char byte) {
  return byte == ',' || is_blank(byte) || std::ranges::count(kByteOrderMark, byte) > 0;
}

}  // namespace

std::optional<RawRow> JsonRows::next() {
  if (!find_row()) return std::nullopt;
  ++rows_;
  RawRow row{.line = text_.line(), .item = array_line_ > 0 ? rows_ : 0};
  row.json = text_.peek().front() == '{' ? read_object() : text_.next_line().value_or("");
  return row;
}

// False at the end.
bool JsonRows::find_row() {
  for (std::string_view ahead = text_.peek(); !ahead.empty(); ahead = text_.peek()) {
    const auto skipped = static_cast<size_t>(std::ranges::find_if_not(ahead, is_filler) - ahead.begin());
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

std::string JsonRows::read_object() {
  ObjectEnd end;
  std::string json = text_.take_row([&](std::string_view bytes) { return end.find(bytes); },
                                    "if this object wraps the rows, save them as an array");
  json.resize(json.find_last_not_of(" \t\n") + 1);
  return json;
}

}  // namespace peftrun
