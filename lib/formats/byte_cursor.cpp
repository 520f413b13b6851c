#include "formats/byte_cursor.hpp"

#include <algorithm>
#include <ranges>
#include <utility>

namespace peftrun {

InputError damaged_file(const InputFile& file, std::string_view fault) {
  return InputError("{}: {}; the file is damaged, so download it again", file.path().string(), fault);
}

std::string read_start(const InputFile& file, int64_t count) {
  if (file.size() < count) {
    throw InputError("{}: it has only {} bytes, as if it was cut off; download it again",
                     file.path().string(), file.size());
  }
  return file.read(0, count);
}

void ByteCursor::skip(uint64_t count) {
  if (std::cmp_less_equal(count, limit_ - position_)) {
    position_ += static_cast<int64_t>(count);
  } else if (limit_ == file_.size()) {
    throw InputError(
        "{}: it needs {} bytes at byte {}, but has {} in all; it was cut off, so download it again",
        file_.path().string(), count, position_, limit_);
  } else {
    throw damaged_file(file_, fmt::format("{} bytes at byte {} run past the end of their record, at byte {}",
                                          count, position_, limit_));
  }
}

std::string_view ByteCursor::bytes(uint64_t count) {
  constexpr int64_t kBufferBytes = 4096;
  const int64_t start = position_;
  skip(count);
  if (position_ > buffer_start_ + std::ssize(buffer_)) {
    buffer_ = file_.read(start, std::clamp(kBufferBytes, position_ - start, limit_ - start));
    buffer_start_ = start;
  }
  return std::string_view(buffer_).substr(start - buffer_start_, count);
}

uint64_t ByteCursor::number(uint64_t width) {
  uint64_t value = 0;
  for (const char byte : bytes(width) | std::views::reverse) value = value << 8U | static_cast<uint8_t>(byte);
  return value;
}

}  // namespace peftrun
