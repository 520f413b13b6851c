#include "hub/locks/file_lock.hpp"

#include <fcntl.h>
#include <sys/file.h>

#include <cerrno>
#include <chrono>
#include <thread>

#include "core/console/log.hpp"
#include "core/stopwatch.hpp"

namespace peftrun::hub {
namespace {

constexpr auto kPollInterval = std::chrono::milliseconds(100);
constexpr double kFirstReportSeconds = 0.5;
constexpr double kReportSeconds = 30;

Descriptor open_for_flock(const fs::path& path) {
  Descriptor file = open_lock_file(path, O_RDWR | O_CREAT);
  if (file.get() >= 0) return file;
  // Another user's lock file can be locked through a read-only descriptor.
  if (errno != EACCES) fail_to_lock(path, errno);
  Descriptor read_only = open_lock_file(path, O_RDONLY);
  if (read_only.get() < 0) fail_to_lock(path, EACCES);
  return read_only;
}

}  // namespace

FileLock::FileLock(const fs::path& path, std::string_view subject) : soft_(path.string() + ".soft") {
  fs::create_directories(path.parent_path());
  const Stopwatch waited;
  double next_report = kFirstReportSeconds;
  const auto pause = [&](const fs::path& held) {
    if (waited.seconds() >= next_report) {
      log::info("{}: waiting for another process, which holds {}", subject, held.string());
      next_report += kReportSeconds;
    }
    std::this_thread::sleep_for(kPollInterval);
  };
  while (!try_flock(path)) pause(path);
  while (!soft_.try_lock()) pause(soft_.path());
}

// True as well where there is no flock to take.
bool FileLock::try_flock(const fs::path& path) {
  Descriptor file = open_for_flock(path);
  if (::flock(file.get(), LOCK_EX | LOCK_NB) == 0) {
    // A holder may delete the file as it lets go, and a lock on the deleted file would exclude nobody.
    if (!is_still_at(file, path)) return false;
    descriptor_ = std::move(file);
    return true;
  }
  // NFS answers EBADF for a read-only descriptor.
  if (errno == ENOSYS || errno == ENOLCK || errno == EOPNOTSUPP || errno == EBADF) return true;
  // Some file systems say EACCES for a lock that is held.
  if (errno != EWOULDBLOCK && errno != EACCES && errno != EINTR) fail_to_lock(path, errno);
  return false;
}

}  // namespace peftrun::hub
