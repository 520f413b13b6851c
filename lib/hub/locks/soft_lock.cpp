#include "hub/locks/soft_lock.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <utility>

#include "core/console/log.hpp"
#include "hub/locks/lock_owner.hpp"
#include "hub/names.hpp"

namespace peftrun::hub {
namespace {

constexpr mode_t kLockMode = 0664;
constexpr size_t kMaxMarkerBytes = 1024;
// A holder writes its name just after it makes the file.
constexpr double kUnnamedPatienceSeconds = 2;
constexpr double kBeatsPerPatience = 10;

std::string version_of(const struct stat& status) {
  return fmt::format("{} {} {}", status.st_ino, status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
}

std::string version_of(const fs::path& path) {
  struct stat status{};
  return ::lstat(path.c_str(), &status) == 0 ? version_of(status) : std::string();
}

void keep_touching(const std::stop_token& stop, int file, std::chrono::duration<double> interval) {
  std::mutex mutex;
  std::condition_variable_any never;
  std::unique_lock lock(mutex);
  while (!never.wait_for(lock, stop, interval, [&] { return stop.stop_requested(); }))
    ::futimens(file, nullptr);
}

// Several waiters may find one lock stale. Renaming gives it to one of them, who can then see whether it took
// the newer lock of another instead, and puts that back.
bool remove_version(const fs::path& path, const std::string& version) {
  if (version_of(path) != version) return false;
  const fs::path aside = with_unique_suffix(path.string(), "break");
  if (::rename(path.c_str(), aside.c_str()) != 0) {
    if (errno != ENOENT) fail_to_lock(path, errno);
    return false;
  }
  const bool was_stale = version_of(aside) == version;
  std::error_code ignored;
  if (!was_stale) fs::create_hard_link(aside, path, ignored);
  fs::remove(aside, ignored);
  return was_stale;
}

}  // namespace

SoftLock::SoftLock(fs::path path, double patience_seconds)
    : path_(std::move(path)), patience_seconds_(patience_seconds) {}

SoftLock::~SoftLock() {
  if (is_held()) ::unlink(path_.c_str());
}

bool SoftLock::try_lock() {
  marker_ = open_lock_file(path_, O_WRONLY | O_CREAT | O_EXCL);
  if (marker_.get() < 0) {
    if (errno != EEXIST) fail_to_lock(path_, errno);
    break_if_stale();
    return false;
  }
  write_all(marker_, own_lock_marker(), path_);
  // Other hosts would see an empty file until this one is closed.
  if (::fdatasync(marker_.get()) != 0) fail_to_lock(path_, errno);
  heartbeat_ = std::jthread(keep_touching, marker_.get(),
                            std::chrono::duration<double>(patience_seconds_ / kBeatsPerPatience));
  return true;
}

bool SoftLock::is_held() const { return is_still_at(marker_, path_); }

void SoftLock::break_if_stale() {
  // Opening makes NFS fetch the file's attributes anew.
  const Descriptor file(::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
  struct stat status{};
  const bool is_open = ::fstat(file.get(), &status) == 0;
  const std::string version = is_open ? version_of(status) : version_of(path_);
  if (version.empty()) return;
  if (std::exchange(seen_version_, version) != version) unchanged_.restart();

  std::string marker(kMaxMarkerBytes, '\0');
  marker.resize(std::max<ssize_t>(0, ::read(file.get(), marker.data(), marker.size())));
  const LockOwner owner = is_open ? owner_of(marker) : LockOwner::kElsewhere;
  const double patience =
      owner == LockOwner::kUnnamed ? std::min(kUnnamedPatienceSeconds, patience_seconds_) : patience_seconds_;
  if (owner == LockOwner::kAlive || (owner != LockOwner::kDead && unchanged_.seconds() < patience)) return;
  if (remove_version(path_, version))
    log::info("{}: its holder shows no sign of life; taking it over", path_.string());
}

Descriptor open_lock_file(const fs::path& path, int flags) {
  Descriptor file(::open(path.c_str(), flags | O_CLOEXEC | O_NOFOLLOW, kLockMode));
  if (file.get() >= 0)
    ::fchmod(file.get(), kLockMode);  // It fails on another user's, which is left as it is.
  return file;
}

bool is_still_at(const Descriptor& file, const fs::path& path) {
  struct stat opened{};
  struct stat named{};
  return ::fstat(file.get(), &opened) == 0 && ::stat(path.c_str(), &named) == 0 &&
         opened.st_ino == named.st_ino;
}

void fail_to_lock(const fs::path& path, int error) {
  throw fs::filesystem_error("cannot lock", path, std::error_code(error, std::generic_category()));
}

}  // namespace peftrun::hub
