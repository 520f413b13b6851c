#pragma once

#include <condition_variable>
#include <ctime>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <thread>

#include "comm/liveness/heartbeats.hpp"

namespace peftrun {

// What one rank knows of another, or of itself.
struct RankStatus {
  std::string name;  // "rank 2 (HOST)".
  Pulse pulse;
  double silent_seconds = 0;
};

// Why a job is hung, if it is: for `limit` seconds a rank has been silent, or has neither worked nor waited
// for another; or all have waited. Waiting for a rank that works has no limit.
std::optional<std::string> diagnose_hang(std::span<const RankStatus> ranks, double limit);

// Tells a hang from slow work, on a thread of its own. The root watches every rank, and the others the root.
class Monitor {
 public:
  // `seconds_left` is what remains of the timeout.
  using Fail = std::function<void(const std::string& message, double seconds_left)>;

  // Call it on the main thread, and on all ranks together. `mpi` is null for a lone rank. `fail` should end
  // the job.
  Monitor(MpiThread* mpi, int rank, const std::vector<std::string>& hosts, double timeout_seconds, Fail fail);

  // Until this is called only silence counts, since a command may well be waiting for whoever reads its
  // output.
  void expect_progress(double timeout_seconds);
  double timeout_seconds() const;

  // A hang that has not yet lasted long enough to end the job. A collective runs out of time first if the
  // others began to wait well before the rank stopped. Any thread may ask.
  std::optional<std::string> suspicion() const;

  // The phase or step that this rank is in. Any thread may ask.
  std::string place() const;
  void set_place(const std::string& place);

 private:
  struct Activity {
    double main_seconds = 0;    // Processor time of the main thread,
    double worker_seconds = 0;  // and of all threads but MPI's and the monitor's.
    MpiThread::Waits waits;
  };

  Activity sample() const;  // On the monitor's thread.
  void patrol(const std::stop_token& stop);

  MpiThread* mpi_;
  int rank_;
  std::vector<RankStatus> ranks_;  // By rank, as far as they are watched.
  Fail fail_;
  clockid_t main_clock_{};
  std::optional<Heartbeats> heartbeats_;

  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  double timeout_seconds_;
  bool expects_progress_ = false;
  std::string place_ = "start";
  std::jthread thread_;
};

}  // namespace peftrun
