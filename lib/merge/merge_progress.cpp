#include "merge/merge_progress.hpp"

#include <ATen/Parallel.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <future>
#include <vector>

#include "core/console/meter.hpp"

namespace peftrun {

void MergeProgress::advance(int64_t written_bytes) {
  const std::scoped_lock lock(mutex_);
  written_bytes_ += written_bytes;
  has_moved_ = true;
  moved_.notify_one();
}

void MergeProgress::leave() {
  const std::scoped_lock lock(mutex_);
  --threads_;
  moved_.notify_one();
  left_.notify_one();
}

std::optional<int64_t> MergeProgress::wait() {
  constexpr std::chrono::milliseconds kMoment{250};
  std::unique_lock lock(mutex_);
  left_.wait_for(lock, kMoment, [&] { return threads_ == 0; });
  moved_.wait(lock, [&] { return has_moved_ || threads_ == 0; });
  has_moved_ = false;
  if (threads_ == 0) return std::nullopt;
  return written_bytes_;
}

void write_on_threads(const WritingWork& work, int threads,
                      const std::function<void(size_t, MergeProgress&)>& write) {
  constexpr int kMostThreads = 8;  // More would only hold more tensors while they wait for the disk.
  at::set_num_threads(1);
  std::atomic<size_t> next = 0;
  const int worker_count = std::min(threads, kMostThreads);
  MergeProgress progress(worker_count);
  const auto take_tasks = [&] {
    try {
      at::init_num_threads();
      for (size_t task = next++; task < work.tasks; task = next++) write(task, progress);
    } catch (...) {
      next = work.tasks;
      progress.leave();
      throw;
    }
    progress.leave();
  };
  std::vector<std::future<void>> workers(worker_count);
  for (auto& worker : workers) worker = std::async(std::launch::async, take_tasks);
  Meter meter;
  while (const std::optional<int64_t> written = progress.wait()) {
    meter.update([&] {
      return Reading{work.label,
                     static_cast<double>(*written) / static_cast<double>(work.bytes),
                     {meter.byte_rate(*written * work.processes), memory_figure(peak_host_memory())}};
    });
  }
  for (auto& worker : workers) worker.get();
  at::set_num_threads(threads);
}

}  // namespace peftrun
