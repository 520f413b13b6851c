#pragma once

#include <deque>
#include <functional>
#include <mutex>
#include <thread>

#include "core/error.hpp"

namespace peftrun {

// Watches, from a thread of its own, operations that finish in order and that nothing else can interrupt: the
// main thread may be blocked anywhere behind a GPU's stuck stream.
class Watchdog {
 public:
  // `poll` throws if an error has come up in the background. `fail` is called at most once, and should end
  // the job.
  Watchdog(double timeout_seconds, std::function<void()> poll, std::function<void(const Error&)> fail);

  // An operation's time starts once all earlier ones are done. `is_done` is called on the watchdog's thread.
  void watch(const char* name, std::function<bool()> is_done);

 private:
  struct Operation {
    const char* name;
    std::function<bool()> is_done;
  };

  void patrol(const std::stop_token& stop);

  double timeout_seconds_;
  std::function<void()> poll_;
  std::function<void(const Error&)> fail_;
  std::mutex mutex_;
  std::deque<Operation> operations_;
  std::jthread thread_;
};

}  // namespace peftrun
