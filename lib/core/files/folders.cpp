#include "core/files/folders.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>

#include "core/console/log.hpp"
#include "core/error.hpp"

namespace peftrun {
namespace {

Descriptor open_folder(const fs::path& folder) {
  return Descriptor(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
}

}  // namespace

std::set<fs::path> entries_of(const fs::path& folder) {
  if (!fs::is_directory(folder)) return {};
  return {fs::directory_iterator(folder), fs::directory_iterator()};
}

fs::path nearest_existing(const fs::path& path) {
  fs::path existing = fs::absolute(path);
  while (!fs::exists(existing)) existing = existing.parent_path();
  return existing;
}

void check_writable_folder(const fs::path& folder) {
  const fs::path existing = nearest_existing(folder);
  for (fs::path below = fs::absolute(folder); below != existing; below = below.parent_path()) {
    if (!fs::is_symlink(below)) continue;
    throw InputError("{}: it is a link to {}, which is not there; mend the link, or mount its disk",
                     below.string(), fs::read_symlink(below).string());
  }
  if (!fs::is_directory(existing)) {
    throw InputError("{}: {} is a file, not a folder; choose another output folder", folder.string(),
                     existing.string());
  }
  if (::access(existing.c_str(), W_OK | X_OK) != 0) {
    throw InputError("{}: cannot write in {}: {}; choose another output folder", folder.string(),
                     existing.string(), last_system_error());
  }
}

Descriptor lock_folder(const fs::path& folder) {
  Descriptor lock = open_folder(folder);
  if (::flock(lock.get(), LOCK_EX | LOCK_NB) == 0) return lock;
  if (errno == EWOULDBLOCK) {
    throw InputError("{}: another job is writing there; wait for it, or choose another output folder",
                     folder.string());
  }
  log::warn("{} cannot be locked ({}), so nothing keeps a second job out of it", folder.string(),
            last_system_error());
  return lock;
}

void sync_folder(const fs::path& folder) {
  const Descriptor descriptor = open_folder(folder);
  // Some file systems cannot sync a folder, and say so with EINVAL.
  if (descriptor.get() < 0 || ::fsync(descriptor.get()) == 0 || errno == EINVAL) return;
  throw RunError("{}: cannot sync it: {}; check the disk", folder.string(), last_system_error());
}

}  // namespace peftrun
