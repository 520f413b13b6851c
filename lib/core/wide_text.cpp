#include "core/wide_text.hpp"

#include <iconv.h>

#include <cerrno>
#include <cstdint>
#include <utility>

#include "core/error.hpp"

namespace peftrun {

std::optional<WideDecoder> WideDecoder::detect(std::string_view head, std::string file) {
  using namespace std::string_view_literals;
  std::string zeros(head.substr(0, 4));
  for (char& byte : zeros) byte = byte == '\0' ? '0' : 'x';
  if (head.starts_with("\xff\xfe\0\0"sv)) return WideDecoder("UTF-32LE", std::move(file));
  if (head.starts_with("\0\0\xfe\xff"sv)) return WideDecoder("UTF-32BE", std::move(file));
  if (head.starts_with("\xff\xfe") || zeros == "x0x0") return WideDecoder("UTF-16LE", std::move(file));
  if (head.starts_with("\xfe\xff") || zeros == "0x0x") return WideDecoder("UTF-16BE", std::move(file));
  return std::nullopt;
}

WideDecoder::WideDecoder(const char* encoding, std::string file)
    : file_(std::move(file)), encoding_(encoding) {
  void* const converter = ::iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(converter) == -1)
    throw InputError("{}: it is {} text, which this system cannot convert; save it as UTF-8", file_,
                     encoding);
  converter_.reset(converter, ::iconv_close);
}

std::string WideDecoder::decode(std::string_view block, bool is_last) {
  pending_ += block;
  std::string text(3 * pending_.size(), '\0');
  char* from = pending_.data();
  char* to = text.data();
  size_t unread = pending_.size();
  size_t room = text.size();
  const bool stopped = ::iconv(converter_.get(), &from, &unread, &to, &room) == SIZE_MAX;
  decoded_bytes_ += pending_.size() - unread;
  if (stopped && (errno != EINVAL || is_last)) {
    throw InputError("{}: it is {} text, but broken or cut off at byte {}; save it again as UTF-8", file_,
                     encoding_, decoded_bytes_);
  }
  pending_.erase(0, pending_.size() - unread);
  text.resize(text.size() - room);
  return text;
}

}  // namespace peftrun
