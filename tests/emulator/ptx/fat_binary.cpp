#include <zstd.h>

#include <cstring>

#include "emulator/ptx/module.hpp"

namespace emulator::ptx {
namespace {

// A fat binary is this header and a run of entries: machine code for each architecture, and PTX.
struct FileHeader {
  uint32_t magic;
  uint16_t version;
  uint16_t header_bytes;
  uint64_t entries_bytes;
};

// The fields that are needed of an entry's header. Its payload follows the header.
struct EntryHeader {
  uint16_t kind;
  uint16_t version;
  uint32_t header_bytes;
  uint64_t padded_bytes;
  uint32_t compressed_bytes;  // 0 if the payload is plain
  uint32_t unused[9];
  uint64_t plain_bytes;
};

constexpr uint32_t kMagic = 0xba55ed50;
constexpr uint16_t kPtxKind = 1;

template <class Header>
Header header_at(const char* place) {
  Header header;
  std::memcpy(&header, place, sizeof header);
  return header;
}

std::string payload_of(const char* entry) {
  const auto header = header_at<EntryHeader>(entry);
  const char* payload = entry + header.header_bytes;
  if (header.compressed_bytes == 0) return {payload, header.padded_bytes};
  std::string text(header.plain_bytes, '\0');
  const size_t result = ZSTD_decompress(text.data(), text.size(), payload, header.compressed_bytes);
  if (ZSTD_isError(result)) {
    throw Fault(std::string("cannot decompress a fat binary's PTX with zstd: ") + ZSTD_getErrorName(result));
  }
  return text;
}

}  // namespace

std::string extract_ptx(const void* fat_binary) {
  const auto* start = static_cast<const char*>(fat_binary);
  const auto file = header_at<FileHeader>(start);
  if (file.magic != kMagic) throw Fault("not a fat binary: its magic number is wrong");
  const char* entries = start + file.header_bytes;
  const char* last_ptx = nullptr;
  for (const char* entry = entries; entry < entries + file.entries_bytes;) {
    const auto header = header_at<EntryHeader>(entry);
    if (header.kind == kPtxKind) last_ptx = entry;
    entry += header.header_bytes + header.padded_bytes;
  }
  if (last_ptx == nullptr) throw Fault("a fat binary holds machine code only; build it with PTX");
  std::string text = payload_of(last_ptx);
  text.resize(text.find_last_not_of('\0') + 1);
  return text;
}

}  // namespace emulator::ptx
