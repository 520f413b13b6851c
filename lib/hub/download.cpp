#include "hub/download.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <random>
#include <utility>

#include "core/log.hpp"
#include "core/meter.hpp"
#include "core/sha256.hpp"
#include "core/units.hpp"
#include "hub/file_lock.hpp"
#include "hub/names.hpp"
#include "hub/retry.hpp"

namespace peftrun::hub {
namespace {

constexpr int64_t kLargeFileBytes = 10 * kMiB;

class Progress {
 public:
  Progress(std::string subject, int64_t present, int64_t total)
      : subject_(std::move(subject)), total_(total), meter_(share_of(present)) {
    if (present > 0) {
      log::info("{}: resuming at {} of {}", subject_, format_bytes(present), format_bytes(total));
    } else {
      log::info("{}: downloading {}", subject_, format_bytes(total));
    }
  }

  void advance(int64_t bytes, int64_t position) {
    received_ += bytes;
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
  int64_t received_ = 0;
  Meter meter_;
};

// The first bytes of a blob, which outlast a failed or killed run.
class PartialFile {
 public:
  explicit PartialFile(fs::path path)
      : path_(std::move(path)),
        descriptor_(::open(path_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666)) {
    if (descriptor_.get() < 0) fail();
    size_ = ::lseek(descriptor_.get(), 0, SEEK_END);
    if (size_ < 0) fail();
  }

  int64_t size() const { return size_; }

  void append(std::string_view bytes) {
    write_all(descriptor_, bytes, path_);
    size_ += std::ssize(bytes);
  }

  void clear() {
    if (::ftruncate(descriptor_.get(), 0) != 0 || ::lseek(descriptor_.get(), 0, SEEK_SET) != 0) fail();
    size_ = 0;
  }

  // Reads the disk, so that it also covers what an earlier run wrote.
  std::string sha256() const {
    const InputFile file(path_);
    Sha256 hash;
    for (int64_t offset = 0; offset < file.size(); offset += kMiB) {
      hash.add(file.read(offset, std::min(kMiB, file.size() - offset)));
    }
    return hash.finish();
  }

  void publish(const fs::path& blob) const {
    if (::fsync(descriptor_.get()) != 0) fail();
    fs::rename(path_, blob);
  }

 private:
  [[noreturn]] void fail() const {
    throw fs::filesystem_error("cannot write", path_, std::error_code(errno, std::generic_category()));
  }

  fs::path path_;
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
  Progress progress(subject, partial.size(), file.size);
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

void download_blob(RemoteRepo& remote, const RemoteFile& file, const fs::path& partial_path,
                   const fs::path& blob, const std::string& subject, const HubSettings& settings) {
  fs::create_directories(blob.parent_path());
  PartialFile partial(partial_path);
  // An earlier run's bytes are kept only where a checksum can vouch for them.
  const bool has_checksum = is_sha256(file.blob);
  if (!has_checksum || partial.size() > file.size) partial.clear();

  for (const bool last_chance : {false, true}) {
    fill(partial, remote, file, subject, settings);
    Retrier(subject, settings).run([&] { remote.confirm(file.commit); });
    const std::string checksum = has_checksum ? partial.sha256() : file.blob;
    if (checksum == file.blob) break;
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

  const FileLock lock(cache.lock_file(file.blob), subject);
  const fs::path blob = cache.blob(file.blob);
  if (!fs::is_regular_file(blob) || std::cmp_not_equal(fs::file_size(blob), file.size)) {
    std::string partial_name = file.blob;
    if (!lock.held()) {
      log::warn("{}: the cache's file system has no locks, so a later run cannot resume this download",
                subject);
      partial_name += fmt::format(".{:08x}", std::random_device()());
    }
    download_blob(remote, file, cache.blob(partial_name + ".incomplete"), blob, subject, settings);
  }
  cache.link(commit, name, file.blob);
}

}  // namespace peftrun::hub
