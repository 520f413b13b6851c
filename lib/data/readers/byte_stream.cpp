#include "data/readers/byte_stream.hpp"

#include <zlib.h>

#include <algorithm>

#include "core/error.hpp"
#include "core/units.hpp"

namespace peftrun {
namespace {

constexpr int64_t kBlockBytes = kMiB / 4;
// Text shrinks about 4 times, padded token ids up to 100 times, and one short row repeated for ever 300
// times.
constexpr int64_t kMaxExpansion = 200;
constexpr int64_t kAlwaysUnpackedBytes = 64 * kMiB;

}  // namespace

ByteStream::ByteStream(const fs::path& path) : file_(path) {
  if (file_.read(0, std::min<int64_t>(2, file_.size())) != "\x1f\x8b") return;
  inflater_ = std::shared_ptr<z_stream>(new z_stream{}, [](z_stream* stream) {
    ::inflateEnd(stream);
    delete stream;
  });
  constexpr int kGzipHeader = 16;
  if (inflateInit2(inflater_.get(), MAX_WBITS + kGzipHeader) != Z_OK) throw std::bad_alloc();
}

std::string ByteStream::next_block() {
  if (!is_gzip()) return read_block();
  std::string block = inflate_block();
  // A reader that only looks at the first block is spared the check.
  if (is_too_dense() && unpacked_bytes_ > std::max(checked_bytes_, kBlockBytes))
    checked_bytes_ = check_expansion();
  return block;
}

bool ByteStream::is_too_dense() const {
  return unpacked_bytes_ > kMaxExpansion * (offset_ - inflater_->avail_in);
}

// Unpacks ahead alone, which is a hundred times faster than finding rows, for as long as the file is too
// dense.
int64_t ByteStream::check_expansion() const {
  ByteStream ahead(file_.path());
  while (!ahead.inflate_block().empty()) {
    if (!ahead.is_too_dense() && ahead.unpacked_bytes_ >= 2 * unpacked_bytes_) break;
    if (ahead.is_too_dense() && ahead.unpacked_bytes_ > kAlwaysUnpackedBytes) {
      throw ExpansionError(
          "{}: it unpacks to more than {} times its size; if that is right, unpack it with gunzip", path(),
          kMaxExpansion);
    }
  }
  return ahead.unpacked_bytes_;
}

double ByteStream::share_read() const {
  return static_cast<double>(offset_) / static_cast<double>(std::max<int64_t>(file_.size(), 1));
}

std::string ByteStream::read_block() {
  std::string block = file_.read(offset_, std::min(kBlockBytes, file_.size() - offset_));
  offset_ += std::ssize(block);
  return block;
}

std::string ByteStream::inflate_block() {
  z_stream& stream = *inflater_;
  std::string block(kBlockBytes, '\0');
  stream.next_out = reinterpret_cast<Bytef*>(block.data());
  stream.avail_out = kBlockBytes;
  while (stream.avail_out > 0) {
    if (stream.avail_in == 0) {
      packed_ = read_block();
      stream.avail_in = static_cast<uInt>(packed_.size());
    }
    if (stream.avail_in == 0 && !in_member_) break;
    stream.next_in = reinterpret_cast<Bytef*>(packed_.data()) + packed_.size() - stream.avail_in;
    const int status = ::inflate(&stream, Z_NO_FLUSH);
    if (status == Z_BUF_ERROR) throw InputError("{}: the gzip file was cut off; fetch it again", path());
    if (status != Z_OK && status != Z_STREAM_END) {
      throw InputError("{}: the gzip file is damaged near byte {} ({}); fetch it again", path(),
                       offset_ - stream.avail_in, stream.msg != nullptr ? stream.msg : ::zError(status));
    }
    in_member_ = status == Z_OK;
    if (!in_member_) ::inflateReset(&stream);
  }
  block.resize(block.size() - stream.avail_out);
  unpacked_bytes_ += std::ssize(block);
  return block;
}

}  // namespace peftrun
