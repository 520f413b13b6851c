#pragma once

#include <string_view>

#include "core/files/files.hpp"
#include "hub/locks/soft_lock.hpp"

namespace peftrun::hub {

// The lock on one blob. huggingface_hub takes an flock on `path`, or on a file system without flock, a soft
// lock at `path`.soft. This takes both, since on some mounts (Lustre's localflock, NFS's nolock) flock
// succeeds on every host at once, and peftrun's processes share a partial file so that they can resume it.
class FileLock {
 public:
  // Waits as long as another process holds it, logging lines that name `subject`.
  FileLock(const fs::path& path, std::string_view subject);

  // False once another process has taken it over.
  bool is_held() const { return soft_.is_held(); }

 private:
  bool try_flock(const fs::path& path);

  Descriptor descriptor_;
  SoftLock soft_;
};

}  // namespace peftrun::hub
