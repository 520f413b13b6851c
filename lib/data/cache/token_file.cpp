#include "data/cache/token_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <random>
#include <utility>

#include "core/console/log.hpp"
#include "core/error.hpp"
#include "data/cache/cache_eviction.hpp"

namespace peftrun {
namespace {

constexpr size_t kTrailerBytes = 64 + 8;
constexpr std::string_view kPartial = ".partial";

fs::path path_of(const fs::path& folder, const std::string& key) { return folder / (key + ".tokens"); }

std::string trailer(const std::string& key, uint64_t checksum) {
  return fmt::format("{}{:08x}", key, checksum);
}

uint64_t add_to_checksum(uint64_t checksum, std::string_view bytes) {
  return bytes.empty() ? checksum
                       : ::crc32_z(checksum, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

// A file too short for its trailer gets no mapping.
std::optional<TokenFile> try_to_map(const fs::path& path) {
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (file.get() < 0 || !claim_token_file(file, path) || ::fstat(file.get(), &status) != 0)
    return std::nullopt;
  const auto size = static_cast<size_t>(status.st_size);
  if (size < kTrailerBytes) return TokenFile{.path = path};
  void* const start = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (start == MAP_FAILED) return std::nullopt;
  return TokenFile{path,
                   std::shared_ptr<void>(start, [size](void* mapped) { ::munmap(mapped, size); }),
                   {static_cast<const char*>(start), size - kTrailerBytes}};
}

bool is_sound(const TokenFile& file, const std::string& key) {
  return file.mapping && std::string_view(std::to_address(file.records.end()), kTrailerBytes) ==
                             trailer(key, add_to_checksum(0, file.records));
}

}  // namespace

std::optional<TokenFile> TokenFile::find(const fs::path& folder, const std::string& key) {
  std::optional<TokenFile> file = try_to_map(path_of(folder, key));
  if (!file || is_sound(*file, key)) return file;
  log::warn("{}: this cache file is damaged, so the rows are tokenized again", file->path.string());
  ::unlink(file->path.c_str());
  return std::nullopt;
}

TokenFile TokenFile::map(const fs::path& path) {
  if (std::optional<TokenFile> file = try_to_map(path); file && file->mapping) return *std::move(file);
  throw RunError("{}: cannot map it: {}; set PEFTRUN_CACHE to a folder that all ranks of a host can read",
                 path.string(), last_system_error());
}

TokenFileWriter::TokenFileWriter(fs::path folder, std::string key)
    : folder_(std::move(folder)), key_(std::move(key)) {
  fs::create_directories(folder_);
  std::random_device random;  // Processes on two hosts can have the same id.
  temporary_ = folder_ / fmt::format("{}.{:08x}{:08x}{}", key_, random(), random(), kPartial);
  descriptor_ = Descriptor(::open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (descriptor_.get() < 0) fail_to_write(folder_);
}

TokenFileWriter::~TokenFileWriter() { ::unlink(temporary_.c_str()); }

void TokenFileWriter::append(std::string_view records) {
  write_all(descriptor_, records, folder_);
  checksum_ = add_to_checksum(checksum_, records);
}

TokenFile TokenFileWriter::finish() {
  write_all(descriptor_, trailer(key_, checksum_), folder_);
  if (::fsync(descriptor_.get()) != 0) fail_to_write(folder_);
  descriptor_ = Descriptor();
  // A rename would replace the file of a job that was first, and over NFS that job would lose its mapping. It
  // only serves a file system without hard links.
  const fs::path path = path_of(folder_, key_);
  if (::link(temporary_.c_str(), path.c_str()) != 0) {
    if (std::optional<TokenFile> first = TokenFile::find(folder_, key_)) return *std::move(first);
    fs::rename(temporary_, path);
  }
  if (std::optional<TokenFile> file = TokenFile::find(folder_, key_)) return *std::move(file);
  throw RunError("{}: it does not read back as it was written; check the disk", path.string());
}

}  // namespace peftrun
