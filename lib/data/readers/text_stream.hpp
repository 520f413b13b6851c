#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "core/text_decoder.hpp"
#include "data/readers/byte_stream.hpp"
#include "data/readers/raw_row.hpp"

namespace peftrun {

// A text file as UTF-8 whose lines end in LF. Throws InputError, for bad bytes only on reaching them.
class TextStream {
 public:
  // `encoding` is as for TextDecoder.
  explicit TextStream(const fs::path& path, const std::string& encoding = "",
                      int64_t max_row_bytes = kMaxRowBytes);

  std::string path() const { return bytes_.path(); }
  int64_t line() const { return line_; }  // That of the next byte, from 1.
  double share_read() const { return bytes_.share_read(); }

  // Some of the text ahead; empty only at the end.
  std::string_view peek();
  void consume(size_t bytes);

  // How many of these next bytes belong to a row, if it ends among them.
  using FindEnd = std::function<std::optional<size_t>(std::string_view bytes)>;
  // The text up to a row's end, or the file's. `remedy` is for a row past the limit.
  std::string take_row(const FindEnd& find_end, std::string_view remedy);

  // At a line's start, passes quickly over the blank lines that are next. It may leave some.
  void skip_blank_lines();

  // The rest of the line, without its end unless `keep_end`.
  std::optional<std::string> next_line(bool keep_end = false);

  // Throws if a row that starts at `first_line` has grown past the limit.
  void check_row_size(size_t bytes, int64_t first_line, std::string_view remedy) const;

 private:
  bool load(std::string block);

  ByteStream bytes_;
  int64_t max_row_bytes_;
  std::optional<TextDecoder> decoder_;
  std::string buffer_;
  size_t used_ = 0;
  int64_t line_ = 1;
  bool after_return_ = false;
};

// UTF-8 `text` as a JSON string.
std::string json_string(const std::string& text);

// Ctrl-Z counts too, with which DOS ended a file.
constexpr bool is_blank(char byte) { return byte == ' ' || byte == '\t' || byte == '\n' || byte == '\x1a'; }
bool is_blank(std::string_view text);

std::string_view without_byte_order_marks(std::string_view text);

}  // namespace peftrun
