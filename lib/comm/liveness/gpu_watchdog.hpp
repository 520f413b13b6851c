#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "comm/world.hpp"
#include "device/gpu.hpp"

namespace peftrun {

// Tells a hung GPU from a busy one. The Monitor cannot, since a thread that waits for a GPU spins. Markers
// are queued behind the compute, and a GPU that reaches none for the whole timeout has hung.
class GpuWatchdog {
 public:
  // `fail` is called at most once, and should end the job.
  GpuWatchdog(double timeout_seconds, std::function<Marker()> queue_marker,
              std::function<void(const Error&)> fail);

  // The watchdog queues markers by itself, but the host may queue much work between two of them. This one
  // divides such work, so that only each part must fit in the timeout.
  void mark();

 private:
  void probe(const std::stop_token& stop);
  void judge(const std::stop_token& stop);

  double timeout_seconds_;
  double interval_seconds_;
  std::function<Marker()> queue_marker_;
  std::function<void(const Error&)> fail_;
  std::mutex mutex_;
  std::vector<Marker> new_markers_;
  std::atomic<bool> has_advanced_ = false;
  // Two threads, since any call into CUDA may block behind the main thread's. The judge makes none, and is
  // the last to end.
  std::jthread judge_;
  std::jthread prober_;
};

// Ends the job if `device` hangs while the result lives. Null for the CPU.
std::unique_ptr<GpuWatchdog> watch_gpu(World& world, at::Device device, double timeout_seconds);

}  // namespace peftrun
