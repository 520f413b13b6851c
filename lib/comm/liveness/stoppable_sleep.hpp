#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <stop_token>

namespace peftrun {

// False if the thread was stopped, which also ends the sleep.
inline bool sleep_unless_stopped(double seconds, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, std::chrono::duration<double>(seconds),
                                         [] { return false; });
  return !stop.stop_requested();
}

}  // namespace peftrun
