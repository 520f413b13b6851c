#pragma once

#include <csignal>
#include <string>
#include <thread>

#include "comm/world.hpp"

namespace peftrun {

// Call it first: from then on SIGUSR1 is remembered as a request to stop, and a file size limit is an error
// like a full disk. By default either kills the process.
void prepare_signals();

// While it lives, SIGTERM and Ctrl-C are requests to stop as well. A second Ctrl-C kills.
class StopSignals {
 public:
  // The world must outlive it.
  explicit StopSignals(const World& world);
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;
  ~StopSignals();

  // The name of a signal that this rank has received, or nothing.
  static std::string received();

 private:
  struct sigaction earlier_term_;
  struct sigaction earlier_interrupt_;
  std::jthread announcer_;
};

}  // namespace peftrun
