#pragma once

#include <string>
#include <thread>

#include "core/files/files.hpp"
#include "core/stopwatch.hpp"

namespace peftrun::hub {

// A lock that is held while its file exists, as filelock's SoftFileLock. A killed holder leaves the file
// behind. On its own host that is seen at once. For other hosts a holder keeps touching the file, and one
// that has not changed for `patience_seconds` is taken over. Failures throw fs::filesystem_error.
class SoftLock {
 public:
  explicit SoftLock(fs::path path, double patience_seconds = 30);
  SoftLock(const SoftLock&) = delete;
  SoftLock& operator=(const SoftLock&) = delete;
  ~SoftLock();

  const fs::path& path() const { return path_; }

  // One attempt, which also removes a stale lock. Repeat it until it succeeds.
  bool try_lock();

  // False too once it was taken over, as from a suspended job.
  bool is_held() const;

 private:
  void break_if_stale();

  fs::path path_;
  double patience_seconds_;
  std::string seen_version_;  // Of another's file. Clocks differ between hosts, so only its changes count.
  Stopwatch unchanged_;
  Descriptor marker_;
  std::jthread heartbeat_;
};

// Opens a lock's file. Its mode is 0664 whatever the umask, so that a group can share a cache.
Descriptor open_lock_file(const fs::path& path, int flags);

// Whether `path` still names this open file.
bool is_still_at(const Descriptor& file, const fs::path& path);

[[noreturn]] void fail_to_lock(const fs::path& path, int error);

}  // namespace peftrun::hub
