#include "data/cache/cache_eviction.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <functional>
#include <vector>

#include "core/console/log.hpp"
#include "core/sizes.hpp"
#include "core/strings.hpp"
#include "core/units.hpp"

namespace peftrun {
namespace {

constexpr const char* kLimitVariable = "PEFTRUN_CACHE_LIMIT";
constexpr int64_t kDefaultLimit = 20 * kGiB;
constexpr size_t kKeyDigits = 64;
constexpr size_t kWriterDigits = 16;
constexpr int64_t kChecksumDigits = 8;

struct Entry {
  fs::file_time_type used;
  fs::path path;
  int64_t bytes = 0;
};

// Whether the name has this shape, in which # is a hexadecimal digit.
bool has_shape(std::string_view name, std::string_view shape) {
  return std::ranges::equal(name, shape, [](char letter, char wanted) {
    return wanted == '#' ? std::string_view("0123456789abcdef").find(letter) != std::string_view::npos
                         : letter == wanted;
  });
}

// False once the name is gone, or belongs to a newer file.
bool is_at(const struct stat& opened, const fs::path& path) {
  struct stat named{};
  return ::stat(path.c_str(), &named) == 0 && named.st_dev == opened.st_dev && named.st_ino == opened.st_ino;
}

// A name proves nothing, but a token file also ends in the key that it is named for.
bool is_token_file(const Entry& entry) {
  const Descriptor file(::open(entry.path.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  std::string key(kKeyDigits, '\0');
  const int64_t offset = entry.bytes - std::ssize(key) - kChecksumDigits;
  return ::pread(file.get(), key.data(), key.size(), offset) == std::ssize(key) && key == entry.path.stem();
}

// The files that are named like token files. A live writer touches its own every few seconds, so those of
// yesterday were left by killed jobs, and go at once.
std::vector<Entry> list_entries(const fs::path& folder) {
  const std::string whole = std::string(kKeyDigits, '#') + ".tokens";
  const std::string partial =
      std::string(kKeyDigits, '#') + "." + std::string(kWriterDigits, '#') + ".partial";
  const auto yesterday = fs::file_time_type::clock::now() - std::chrono::days(1);
  std::vector<Entry> entries;
  std::error_code unreadable;
  for (fs::directory_iterator file(folder, unreadable); file != end(file); file.increment(unreadable)) {
    std::error_code gone;
    if (file->is_symlink(gone)) continue;
    const std::string name = file->path().filename();
    Entry entry{file->last_write_time(gone), file->path(), static_cast<int64_t>(file->file_size(gone))};
    if (gone) continue;
    if (has_shape(name, partial) && entry.used < yesterday) ::unlink(entry.path.c_str());
    if (has_shape(name, whole)) entries.push_back(std::move(entry));
  }
  return entries;
}

// Whether the file is gone afterwards. Where the file system has no locks, nothing is known to be unused.
bool evict(const fs::path& path) {
  // NFS gives an exclusive lock only to a writer.
  const Descriptor file(::open(path.c_str(), O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  if (file.get() < 0) return errno == ENOENT;
  struct stat status{};
  if (::flock(file.get(), LOCK_EX | LOCK_NB) != 0 || ::fstat(file.get(), &status) != 0) return false;
  if (status.st_nlink == 0) return true;
  // A file that has just been written has its writer's name too, until that has claimed it.
  return status.st_nlink == 1 && is_at(status, path) && ::unlink(path.c_str()) == 0;
}

}  // namespace

int64_t cache_limit() {
  const std::optional<std::string> text = environment_variable(kLimitVariable);
  return text ? parse_size(*text, kLimitVariable) : kDefaultLimit;
}

bool claim_token_file(const Descriptor& file, const fs::path& path) {
  // This waits only while the file is being deleted.
  while (::flock(file.get(), LOCK_SH) != 0 && errno == EINTR) {
  }
  ::futimens(file.get(), nullptr);  // Few disks keep the time of a read.
  struct stat status{};
  return ::fstat(file.get(), &status) == 0 && is_at(status, path);
}

void trim_cache(const fs::path& cache, int64_t limit) {
  if (cache.empty()) return;
  const fs::path folder = cache / "tokens";
  std::vector<Entry> entries = list_entries(folder);
  const auto total_bytes = [&] {
    int64_t total = 0;
    for (const Entry& entry : entries) total += entry.bytes;
    return total;
  };
  if (total_bytes() <= limit) return;
  std::erase_if(entries, std::not_fn(is_token_file));
  std::ranges::sort(entries, {}, &Entry::used);
  const int64_t before = total_bytes();
  int64_t bytes = before;
  for (const Entry& entry : entries) {
    if (bytes > limit && evict(entry.path)) bytes -= entry.bytes;
  }
  if (bytes < before) {
    log::info("{}: evicted {} of unused tokens, as {} is {}", folder.string(), format_bytes(before - bytes),
              kLimitVariable, format_bytes(limit));
  }
  if (bytes > limit) {
    log::warn("{}: it holds {}, above {} ({}), in files that are in use or cannot be locked and deleted",
              folder.string(), format_bytes(bytes), kLimitVariable, format_bytes(limit));
  }
}

}  // namespace peftrun
