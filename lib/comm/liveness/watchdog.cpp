#include "comm/liveness/watchdog.hpp"

#include <chrono>

#include "comm/collectives.hpp"
#include "core/stopwatch.hpp"

namespace peftrun {

Watchdog::Watchdog(double timeout_seconds, std::function<void()> poll, std::function<void(const Error&)> fail)
    : timeout_seconds_(timeout_seconds),
      poll_(std::move(poll)),
      fail_(std::move(fail)),
      thread_([this](const std::stop_token& stop) { patrol(stop); }) {}

void Watchdog::watch(const char* name, std::function<bool()> is_done) {
  const std::scoped_lock lock(mutex_);
  operations_.push_back({name, std::move(is_done)});
}

void Watchdog::patrol(const std::stop_token& stop) {
  constexpr std::chrono::milliseconds kInterval{50};
  Stopwatch stalled;
  std::deque<Operation> open;  // Kept apart, so that the main thread never waits for a call into CUDA.
  try {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(kInterval)) {
      poll_();
      if (open.empty()) {
        const std::scoped_lock lock(mutex_);
        open.swap(operations_);
        stalled.restart();
      }
      for (; !open.empty() && open.front().is_done(); open.pop_front()) stalled.restart();
      if (!open.empty() && stalled.seconds() > timeout_seconds_)
        throw timeout_error(open.front().name, timeout_seconds_);
    }
  } catch (const Error& error) {
    fail_(error);
  }
}

}  // namespace peftrun
