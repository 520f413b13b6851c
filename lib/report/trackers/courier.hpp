#pragma once

#include <condition_variable>
#include <future>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "core/stopwatch.hpp"
#include "report/trackers/remote_run.hpp"

namespace peftrun {

// Takes entries to a tracker on a thread of its own, and keeps them while it is down.
class Courier {
 public:
  // After end(), it goes on for at most `wait_seconds`.
  Courier(std::string tracker, std::unique_ptr<RemoteRun> run, std::vector<TrackedEntry> earlier,
          double wait_seconds);
  Courier(const Courier&) = delete;
  Courier& operator=(const Courier&) = delete;
  // The only call that waits. Without an end(), the run has failed.
  ~Courier();

  void add(TrackedEntry entry);
  void end(RunEnding ending);

 private:
  void work();
  std::optional<RunEnding> take_waiting(std::vector<TrackedEntry>& entries);
  void pause(double seconds);
  bool is_overdue();

  std::string tracker_;
  std::unique_ptr<RemoteRun> run_;
  double wait_seconds_;
  std::mutex mutex_;  // Guards the next three, and is never held while the tracker is called.
  std::vector<TrackedEntry> waiting_;
  std::optional<RunEnding> ending_;
  Stopwatch since_end_;
  std::condition_variable ended_;
  std::future<void> worker_;
};

// The trials of a sweep share their trackers, and so their troubles.
void warn_once(const std::string& message);

}  // namespace peftrun
