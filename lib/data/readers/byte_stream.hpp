#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "core/error.hpp"
#include "core/files/files.hpp"

struct z_stream_s;  // NOLINT(readability-identifier-naming): zlib's name.

namespace peftrun {

// A gzip file that unpacks to more than the limit. Finding that out takes long, so it is not worth a retry.
class ExpansionError : public InputError {
 public:
  using InputError::InputError;
};

// A file's bytes in order, unpacked if it is gzip. Throws InputError.
class ByteStream {
 public:
  explicit ByteStream(const fs::path& path);

  std::string path() const { return file_.path().string(); }
  bool is_gzip() const { return inflater_ != nullptr; }

  // Only the last block is short, and after it they are empty.
  std::string next_block();

  double share_read() const;

 private:
  std::string read_block();
  std::string inflate_block();
  bool is_too_dense() const;
  // Returns how many unpacked bytes it found to be within the limit.
  int64_t check_expansion() const;

  InputFile file_;
  int64_t offset_ = 0;
  std::shared_ptr<z_stream_s> inflater_;
  std::string packed_;  // What the inflater is reading.
  int64_t unpacked_bytes_ = 0;
  int64_t checked_bytes_ = 0;
  bool in_member_ = false;  // A gzip file is any number of members, end to end.
};

}  // namespace peftrun
