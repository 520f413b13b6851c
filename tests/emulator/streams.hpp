#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>

namespace emulator {

// Held by every call that touches the GPU's state, and so while queued work runs.
[[nodiscard]] std::unique_lock<std::recursive_mutex> lock_gpu();

// A queue of work, which runs when the settings' Order says. Only events order two streams, as if all were
// made with cudaStreamNonBlocking. Streams are never destroyed.
class Stream {
 public:
  // All the work that a stream had been given at some moment.
  struct Mark {
    Stream* stream = nullptr;
    uint64_t count = 0;

    // It takes no lock, so a watchdog can ask while work hangs.
    bool is_reached() const { return stream == nullptr || stream->completed_ >= count; }
    // Runs that work.
    void reach() const;
  };

  static Stream& create();
  static Stream& of(cudaStream_t handle);
  static void finish_all();

  cudaStream_t handle() { return reinterpret_cast<cudaStream_t>(this); }
  int id() const { return id_; }  // 0 for the default stream.
  void enqueue(std::function<void()> work);
  Mark mark() { return {this, queued_}; }

  explicit Stream(int id) : id_(id) {}

 private:
  int id_;
  std::deque<std::function<void()>> waiting_;
  std::atomic<uint64_t> queued_ = 0;
  std::atomic<uint64_t> completed_ = 0;
};

}  // namespace emulator
