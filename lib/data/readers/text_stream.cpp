#include "data/readers/text_stream.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "core/error.hpp"

namespace peftrun {

TextStream::TextStream(const fs::path& path, const std::string& encoding, int64_t max_row_bytes)
    : bytes_(path), max_row_bytes_(max_row_bytes) {
  std::string head = bytes_.next_block();
  decoder_.emplace(path.string(), head, encoding);
  load(std::move(head));
}

std::string_view TextStream::peek() {
  while (used_ == buffer_.size() && !decoder_->has_failed() && load(bytes_.next_block())) {
  }
  if (used_ == buffer_.size() && decoder_->has_failed()) decoder_->fail(line_);
  return std::string_view(buffer_).substr(used_);
}

void TextStream::consume(size_t bytes) {
  line_ += std::ranges::count(std::string_view(buffer_).substr(used_, bytes), '\n');
  used_ += bytes;
}

std::string TextStream::take_row(const FindEnd& find_end, std::string_view remedy) {
  const int64_t first_line = line_;
  std::vector<std::string> pieces;  // One growing string would touch thrice the memory before its refusal.
  size_t bytes = 0;
  for (std::string_view ahead = peek(); !ahead.empty(); ahead = peek()) {
    const std::optional<size_t> length = find_end(ahead);
    const std::string_view piece = ahead.substr(0, length.value_or(ahead.size()));
    check_row_size(bytes += piece.size(), first_line, remedy);
    consume(piece.size());
    if (length && pieces.empty()) return std::string(piece);
    pieces.emplace_back(piece);
    if (length) break;
  }
  std::string row;
  row.reserve(bytes);
  for (const std::string& piece : pieces) row += piece;
  return row;
}

void TextStream::skip_blank_lines() {
  while (true) {
    const std::string_view ahead = peek();
    const auto* text = std::ranges::find_if_not(ahead, [](char byte) { return is_blank(byte); });
    const size_t last_end = ahead.substr(0, text - ahead.begin()).rfind('\n');
    if (last_end == std::string_view::npos) return;
    consume(last_end + 1);
  }
}

std::optional<std::string> TextStream::next_line(bool keep_end) {
  if (peek().empty()) return std::nullopt;
  const auto find_end = [](std::string_view bytes) {
    const size_t end = bytes.find('\n');
    return end == std::string_view::npos ? std::nullopt : std::optional(end);
  };
  std::string text = take_row(find_end, "split it into several lines");
  if (!peek().empty()) {
    consume(1);
    if (keep_end) text += '\n';
  }
  // Files that were joined end to end have one on inner lines too.
  text.erase(0, text.size() - without_byte_order_marks(text).size());
  return text;
}

void TextStream::check_row_size(size_t bytes, int64_t first_line, std::string_view remedy) const {
  if (std::cmp_less_equal(bytes, max_row_bytes_)) return;
  throw InputError("{}:{}: the row is longer than the limit of {}; {}", path(), first_line,
                   format_bytes(max_row_bytes_), remedy);
}

// False at the end.
bool TextStream::load(std::string block) {
  const bool is_last = block.empty();
  buffer_ = decoder_->decode(std::move(block), is_last);
  used_ = 0;
  if (after_return_ || buffer_.find('\r') != std::string::npos) {
    size_t kept = 0;
    for (const char byte : buffer_) {
      if (byte != '\n' || !after_return_) buffer_[kept++] = byte == '\r' ? '\n' : byte;
      after_return_ = byte == '\r';
    }
    buffer_.resize(kept);
  }
  return !is_last;
}

std::string json_string(const std::string& text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

bool is_blank(std::string_view text) {
  return std::ranges::all_of(text, [](char byte) { return is_blank(byte); });
}

std::string_view without_byte_order_marks(std::string_view text) {
  while (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  return text;
}

}  // namespace peftrun
