#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>

namespace peftrun {

// What a merge's threads have done, for the main thread that waits for them. It wakes only after they have
// moved, since a main thread that runs counts as progress, and a timer would hide a dead disk.
class MergeProgress {
 public:
  explicit MergeProgress(int threads) : threads_(threads) {}

  // A thread has read or written something.
  void advance(int64_t written_bytes);
  // Each thread calls it last, however it ends.
  void leave();

  // Waits a moment, and then for as long as nothing has moved. Returns the bytes written so far, or nothing
  // once all threads have left.
  std::optional<int64_t> wait();

 private:
  std::mutex mutex_;
  std::condition_variable moved_;
  std::condition_variable left_;
  int threads_;
  int64_t written_bytes_ = 0;
  bool has_moved_ = false;
};

struct WritingWork {
  const char* label = "";  // For the progress bar.
  size_t tasks = 0;
  int64_t bytes = 0;  // That the tasks write.
  int processes = 1;  // That do as much at the same time.
};

// Runs the tasks, each on one thread, and shows their progress. One that throws ends them all.
void write_on_threads(const WritingWork& work, int threads,
                      const std::function<void(size_t task, MergeProgress&)>& write);

}  // namespace peftrun
