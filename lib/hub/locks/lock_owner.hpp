#pragma once

#include <string>
#include <string_view>

// The text of filelock's SoftFileLock, which names the holder: "PID\nHOST\nSTART\n". HOST includes the PID
// namespace, and START, which may be left out, tells a process from a later one with the same id.
namespace peftrun::hub {

enum class LockOwner {
  kAlive,
  kDead,
  kElsewhere,  // On another host or in another container, where its id cannot be looked up.
  kUnnamed,    // The text is cut off or damaged.
};

std::string own_lock_marker();
LockOwner owner_of(std::string_view marker);

}  // namespace peftrun::hub
