#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/files/files.hpp"

namespace peftrun {

// A program that we talk to in lines, over its stdin and stdout. Its stderr is ours. No shell is involved. It
// has a process group of its own, so that Ctrl-C leaves it to us, and it does not count as a rank of the job.
class ChildProcess {
 public:
  // command[0] is looked up on PATH. Throws InputError if it cannot be started.
  explicit ChildProcess(const std::vector<std::string>& command);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  // Closes its input, gives it a second to end, and then kills its group.
  ~ChildProcess();

  enum class Outcome { kDone, kClosed, kTimedOut };

  Outcome write(std::string_view text, double seconds);
  // Without its line end. A line that grows past a megabyte is cut there.
  Outcome read_line(std::string& line, double seconds);

  // Closes its input and waits. Returns how it ended, such as "exited with code 3", or nothing if it runs on.
  std::optional<std::string> finish(double seconds);

 private:
  pid_t id_ = 0;
  Descriptor input_;
  Descriptor output_;
  std::string unread_;
  std::optional<std::string> ending_;
};

}  // namespace peftrun
