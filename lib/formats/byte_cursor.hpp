#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/error.hpp"
#include "core/files/files.hpp"

namespace peftrun {

// "FILE: FAULT; the file is damaged, so download it again".
InputError damaged_file(const InputFile& file, std::string_view fault);

// The first `count` bytes. Throws InputError if the file has fewer.
std::string read_start(const InputFile& file, int64_t count);

// Reads the bytes [begin, limit) of a file in order, through a buffer. Passing the limit is an InputError,
// which says "cut off" if the file ends there.
class ByteCursor {
 public:
  ByteCursor(const InputFile& file, int64_t begin, int64_t limit)
      : file_(file), position_(begin), limit_(limit) {}

  int64_t position() const { return position_; }
  void skip(uint64_t count);
  // Valid until the next call.
  std::string_view bytes(uint64_t count);
  // A little-endian number of up to 8 bytes.
  uint64_t number(uint64_t width);

 private:
  const InputFile& file_;
  int64_t position_;
  int64_t limit_;
  std::string buffer_;
  int64_t buffer_start_ = 0;
};

}  // namespace peftrun
