#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace peftrun {

// Turns UTF-16 or UTF-32 into UTF-8, a block at a time. A byte order mark stays, as UTF-8's.
class WideDecoder {
 public:
  // For a file that starts with `head`, if a byte order mark or the zeros in its first letters show it to be
  // wide. `file` is for messages.
  static std::optional<WideDecoder> detect(std::string_view head, std::string file);

  // For any encoding that iconv knows by this name.
  WideDecoder(const char* encoding, std::string file);

  // A character may straddle two blocks. Throws InputError.
  std::string decode(std::string_view block, bool is_last);

 private:
  std::string file_;
  std::string encoding_;
  std::shared_ptr<void> converter_;
  std::string pending_;
  size_t decoded_bytes_ = 0;
};

}  // namespace peftrun
