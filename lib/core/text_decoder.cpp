#include "core/text_decoder.hpp"

#include <iconv.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <utility>

#include "core/error.hpp"
#include "core/strings.hpp"

namespace peftrun {
namespace {

std::string marked_encoding(std::string_view head) {
  using namespace std::string_view_literals;
  if (head.starts_with("\xff\xfe\0\0"sv)) return "UTF-32LE";
  if (head.starts_with("\0\0\xfe\xff"sv)) return "UTF-32BE";
  if (head.starts_with("\xff\xfe")) return "UTF-16LE";
  return head.starts_with("\xfe\xff") ? "UTF-16BE" : "";
}

// Whether invalid UTF-8 is only the first bytes of a character.
bool is_cut_character(std::string_view rest) {
  if (rest.empty()) return false;
  const auto leading_ones = [](char byte) { return std::countl_one(static_cast<unsigned char>(byte)); };
  return std::cmp_less(rest.size(), leading_ones(rest.front())) &&
         std::ranges::all_of(rest.substr(1), [&](char byte) { return leading_ones(byte) == 1; });
}

}  // namespace

TextDecoder::TextDecoder(std::string file, std::string_view head, std::string encoding)
    : file_(std::move(file)), encoding_(encoding.empty() ? marked_encoding(head) : std::move(encoding)) {
  if (encoding_.empty()) return;
  void* const converter = ::iconv_open("UTF-8", encoding_.c_str());
  if (reinterpret_cast<intptr_t>(converter) == -1)
    throw InputError("{}: it is {} text, which this system cannot convert; save it as UTF-8", file_,
                     encoding_);
  converter_.reset(converter, ::iconv_close);
}

std::string TextDecoder::decode(std::string block, bool is_last) {
  if (has_failed()) return {};
  block.insert(0, std::exchange(pending_, {}));
  std::string text = converter_ ? convert(std::move(block), is_last) : std::move(block);
  const size_t valid = find_invalid_utf8(text).value_or(text.size());
  const size_t zero = text.find('\0');
  constexpr size_t kLongestCharacter = 4;
  if (zero != std::string::npos && zero < valid) {
    fault_ =
        "the line holds zero bytes, so the file is damaged, is not text, or is UTF-16 without a byte order "
        "mark; save it again as UTF-8";
  } else if (!converter_ && !is_last && text.size() - valid < kLongestCharacter) {
    pending_ = text.substr(valid);
  } else if (is_cut_character(std::string_view(text).substr(valid))) {
    fault_ = fmt::format(
        "the file ends within a character (byte 0x{:02X}), so it was cut off or is not UTF-8; fetch it "
        "again, or save it as UTF-8",
        static_cast<unsigned char>(text[valid]));
  } else if (valid < text.size()) {
    fault_ = fmt::format(
        "the line is not UTF-8 (byte 0x{:02X}); save the file as UTF-8{}",
        static_cast<unsigned char>(text[valid]),
        file_.ends_with(".csv") || file_.ends_with(".csv.gz") ? " (in Excel, as 'CSV UTF-8')" : "");
  }
  text.resize(std::min(valid, zero));
  return text;
}

void TextDecoder::fail(int64_t line) const { throw InputError("{}:{}: {}", file_, line, fault_); }

std::string TextDecoder::convert(std::string bytes, bool is_last) {
  std::string text(3 * bytes.size(), '\0');
  char* from = bytes.data();
  char* to = text.data();
  size_t unread = bytes.size();
  size_t room = text.size();
  const bool stopped = ::iconv(converter_.get(), &from, &unread, &to, &room) == SIZE_MAX;
  converted_bytes_ += bytes.size() - unread;
  if (stopped && (errno != EINVAL || is_last)) {
    fault_ = fmt::format("it is {} text, but broken or cut off at byte {}; save it again as UTF-8", encoding_,
                         converted_bytes_);
  }
  pending_.assign(from, unread);
  text.resize(text.size() - room);
  return text;
}

}  // namespace peftrun
