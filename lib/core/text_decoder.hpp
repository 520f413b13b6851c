#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace peftrun {

constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

// Turns a file's bytes into valid UTF-8 without zero bytes, a block at a time. The encoding is never guessed.
// A byte order mark stays, as UTF-8's.
class TextDecoder {
 public:
  // `encoding` is as iconv names it. Without one, the file is UTF-8 unless `head`, its start, has the byte
  // order mark of UTF-16 or UTF-32. `file` is for messages.
  TextDecoder(std::string file, std::string_view head, std::string encoding = "");

  // The text up to the first fault, and none after it. A character may straddle two blocks.
  std::string decode(std::string block, bool is_last);

  bool has_failed() const { return !fault_.empty(); }
  // Throws InputError with the fault's cause and remedy. `line` is the one on which the text ended.
  [[noreturn]] void fail(int64_t line) const;

 private:
  std::string convert(std::string bytes, bool is_last);

  std::string file_;
  std::string encoding_;  // Empty for UTF-8.
  std::shared_ptr<void> converter_;
  std::string pending_;  // What may be the start of a character.
  size_t converted_bytes_ = 0;
  std::string fault_;
};

}  // namespace peftrun
