#include "comm/forwarded_output.hpp"

#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <chrono>
#include <thread>

#include "core/stopwatch.hpp"

namespace peftrun {

void wait_for_log_delivery() {
  constexpr double kPatienceSeconds = 5;
  struct stat status{};
  if (::fstat(STDERR_FILENO, &status) != 0 || !S_ISFIFO(status.st_mode)) return;
  const Stopwatch stopwatch;
  int unread = 0;
  while (::ioctl(STDERR_FILENO, FIONREAD, &unread) == 0 && unread > 0 &&
         stopwatch.seconds() < kPatienceSeconds)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

}  // namespace peftrun
