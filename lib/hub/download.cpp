#include "hub/download.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <exception>
#include <utility>

#include "core/console/log.hpp"
#include "core/console/meter.hpp"
#include "core/sha256.hpp"
#include "core/units.hpp"
#include "hub/http/retry.hpp"
#include "hub/locks/file_lock.hpp"
#include "hub/names.hpp"

namespace peftrun::hub {
namespace {

constexpr int64_t kLargeFileBytes = 10 * kMiB;

class Progress {
 public:
  Progress(std::string subject, int64_t present, int64_t total, bool is_shown)
      : subject_(std::move(subject)), total_(total), is_shown_(is_shown), meter_(share_of(present)) {
    if (present > 0) {
      log::info("{}: resuming at {} of {}", subject_, format_bytes(present), format_bytes(total));
    } else {
      log::info("{}: downloading {}", subject_, format_bytes(total));
    }
  }

  void advance(int64_t bytes, int64_t position) {
    received_ += bytes;
    if (!is_shown_) return;
    meter_.update([&] {
      return Reading{subject_,
                     share_of(position),
                     {fmt::format("{} of {}", format_bytes(position), format_bytes(total_)),
                      meter_.byte_rate(received_)}};
    });
  }

  void finish() const {
    if (total_ >= kLargeFileBytes) log::info("{}: done in {}", subject_, format_duration(meter_.seconds()));
  }

 private:
  double share_of(int64_t bytes) const { return static_cast<double>(bytes) / static_cast<double>(total_); }

  std::string subject_;
  int64_t total_;
  bool is_shown_;
  int64_t received_ = 0;
  Meter meter_;
};

// Another process took this one for dead, and with its lock, the partial file.
struct LockLost : std::exception {};

Descriptor open_for_writing(const fs::path& path) {
  constexpr int kFlags = O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW;
  int file = ::open(path.c_str(), kFlags, 0666);
  // What another user of a shared cache left cannot be resumed.
  if (file < 0 && errno == EACCES && ::access(path.c_str(), F_OK) == 0 && ::unlink(path.c_str()) == 0)
    file = ::open(path.c_str(), kFlags, 0666);
  if (file < 0)
    throw fs::filesystem_error("cannot write", path, std::error_code(errno, std::generic_category()));
  return Descriptor(file);
}

// The first bytes of a blob, which outlast a failed or killed run. A process that has lost the lock may still
// append, since it writes the same bytes at the same offsets as its successor, but nothing else.
class PartialFile {
 public:
  PartialFile(fs::path path, const FileLock& lock)
      : path_(std::move(path)), lock_(lock), descriptor_(open_for_writing(path_)) {
    size_ = ::lseek(descriptor_.get(), 0, SEEK_END);
    if (size_ < 0) fail();
  }

  int64_t size() const { return size_; }

  void append(std::string_view bytes) {
    write_all(descriptor_, bytes, path_);
    size_ += std::ssize(bytes);
  }

  void clear() {
    require_lock();
    if (::ftruncate(descriptor_.get(), 0) != 0 || ::lseek(descriptor_.get(), 0, SEEK_SET) != 0) fail();
    size_ = 0;
  }

  // Reads the disk, so that it also covers what an earlier run wrote.
  std::string sha256(std::string_view prefix = {}) const {
    require_lock();
    const InputFile file(path_);
    Sha256 hash;
    hash.add(prefix);
    for (int64_t offset = 0; offset < file.size(); offset += kMiB) {
      hash.add(file.read(offset, std::min(kMiB, file.size() - offset)));
    }
    return hash.finish();
  }

  void publish(const fs::path& blob) const {
    if (::fsync(descriptor_.get()) != 0) fail();
    require_lock();
    fs::rename(path_, blob);
  }

 private:
  void require_lock() const {
    if (!lock_.is_held()) throw LockLost();
  }

  [[noreturn]] void fail() const {
    throw fs::filesystem_error("cannot write", path_, std::error_code(errno, std::generic_category()));
  }

  fs::path path_;
  const FileLock& lock_;
  Descriptor descriptor_;
  int64_t size_ = 0;
};

// Readies `partial` for the body of `response`: its rest with status 206, and otherwise the whole file.
void align(PartialFile& partial, const Response& response) {
  const std::string expected = fmt::format("bytes {}-", partial.size());
  if (response.status == 206 && response.header("content-range").starts_with(expected)) return;
  partial.clear();
  if (response.status == 206) throw NetworkError::passing("the server sent the wrong part of it");
}

void fill(PartialFile& partial, RemoteRepo& remote, const RemoteFile& file, const std::string& subject,
          const HubSettings& settings) {
  Progress progress(subject, partial.size(), file.size, settings.shows_progress);
  Retrier retrier(subject, settings);
  int64_t furthest = partial.size();
  retrier.run([&] {
    if (partial.size() == file.size) return;
    bool aligned = false;
    remote.read(file, partial.size(), [&](const Response& response, std::string_view bytes) {
      if (!std::exchange(aligned, true)) align(partial, response);
      if (partial.size() + std::ssize(bytes) > file.size) {
        partial.clear();
        throw NetworkError::lasting(fmt::format("the server sent more than its {} bytes", file.size));
      }
      partial.append(bytes);
      progress.advance(std::ssize(bytes), partial.size());
      if (partial.size() > furthest) retrier.note_progress();
      furthest = std::max(furthest, partial.size());
    });
    if (partial.size() < file.size) {
      throw NetworkError::passing(fmt::format("it ended at byte {} of {}", partial.size(), file.size));
    }
  });
  progress.finish();
}

void download_blob(RemoteRepo& remote, const RemoteFile& file, const fs::path& blob, const FileLock& lock,
                   const std::string& subject, const HubSettings& settings) {
  fs::create_directories(blob.parent_path());
  PartialFile partial(blob.string() + ".incomplete", lock);
  // An earlier run's bytes are kept only where a checksum can vouch for them.
  const bool has_checksum = is_sha256(file.blob);
  if (!has_checksum || partial.size() > file.size) partial.clear();

  for (const bool last_chance : {false, true}) {
    fill(partial, remote, file, subject, settings);
    Retrier(subject, settings).run([&] { remote.confirm(file.commit); });
    const std::string checksum = has_checksum ? partial.sha256() : file.blob;
    // In a repository that uses SHA-256, a small file's ETag is its Git object id.
    if (checksum == file.blob || partial.sha256(fmt::format("blob {}{}", file.size, '\0')) == file.blob)
      break;
    partial.clear();
    if (last_chance) {
      throw RunError(
          "{}: it arrived damaged twice (SHA-256 {}, not {}); check the disk, any proxy and HF_ENDPOINT",
          subject, checksum, file.blob);
    }
    log::warn("{}: its SHA-256 is wrong; downloading it again from the start", subject);
  }
  partial.publish(blob);
}

}  // namespace

void download(Revision& revision, const std::string& name) {
  const RepoCache& cache = revision.cache();
  const std::string& commit = *revision.commit();
  if (cache.has(commit, name)) return;
  RemoteRepo& remote = *revision.remote();
  const HubSettings& settings = revision.settings();
  const std::string subject = fmt::format("{}/{}", revision.id(), name);
  const RemoteFile file = Retrier(subject, settings).run([&] { return remote.describe(commit, name); });
  revision.record_tree();

  while (true) {
    const FileLock lock(cache.lock_file(file.blob), subject);
    cache.tag();
    if (cache.has(commit, name)) return;  // Without links, the process that was first has moved the blob.
    const fs::path blob = cache.blob(file.blob);
    const bool is_new = !fs::is_regular_file(blob) || std::cmp_not_equal(fs::file_size(blob), file.size);
    try {
      if (is_new) download_blob(remote, file, blob, lock, subject, settings);
      return cache.link(commit, name, file.blob, is_new);
    } catch (const LockLost&) {
      log::info("{}: another process has taken over its download", subject);
    }
  }
}

}  // namespace peftrun::hub
