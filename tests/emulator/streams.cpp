#include "emulator/streams.hpp"

#include <chrono>
#include <thread>

#include "emulator/settings.hpp"

namespace emulator {
namespace {

struct Queues {
  std::recursive_mutex mutex;
  std::deque<Stream> streams;
  std::atomic<uint64_t> queued = 0;

  Queues() { streams.emplace_back(0); }
};

Queues& queues() {
  static auto* const instance = new Queues;
  return *instance;
}

// A GPU works on while its host does something else. Without that, late work would starve a host that polls,
// or the peer of one that waits in MPI.
[[noreturn]] void catch_up_with_an_idle_host() {
  constexpr std::chrono::milliseconds kIdle{50};
  while (true) {
    const uint64_t before = queues().queued;
    std::this_thread::sleep_for(kIdle);
    const std::unique_lock lock(queues().mutex, std::try_to_lock);
    if (lock && queues().queued == before) Stream::finish_all();
  }
}

}  // namespace

std::unique_lock<std::recursive_mutex> lock_gpu() { return std::unique_lock(queues().mutex); }

void Stream::Mark::reach() const {
  const auto lock = lock_gpu();
  while (!is_reached()) {
    const std::function<void()> work = std::move(stream->waiting_.front());
    stream->waiting_.pop_front();
    work();
    ++stream->completed_;
  }
}

Stream& Stream::create() {
  const auto lock = lock_gpu();
  return queues().streams.emplace_back(static_cast<int>(queues().streams.size()));
}

Stream& Stream::of(cudaStream_t handle) {
  static Stream& default_stream = queues().streams.front();
  return handle == nullptr || handle == cudaStreamLegacy ? default_stream
                                                         : *reinterpret_cast<Stream*>(handle);
}

void Stream::finish_all() {
  const auto lock = lock_gpu();
  for (Stream& stream : queues().streams) stream.mark().reach();
}

void Stream::enqueue(std::function<void()> work) {
  const auto lock = lock_gpu();
  waiting_.push_back(std::move(work));
  ++queued_;
  const Order order = settings().order;
  if (queues().queued++ == 0 && order != Order::kEarly) std::thread(catch_up_with_an_idle_host).detach();
  if (order == Order::kEarly || (order == Order::kLateCompute && id_ != 0)) mark().reach();
}

}  // namespace emulator
