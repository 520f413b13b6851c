#include "merge/merge_progress.hpp"

#include <chrono>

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

}  // namespace peftrun
