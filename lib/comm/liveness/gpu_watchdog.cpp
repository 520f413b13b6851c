#include "comm/liveness/gpu_watchdog.hpp"

#include <algorithm>
#include <deque>
#include <iterator>

#include "comm/liveness/stoppable_sleep.hpp"
#include "core/stopwatch.hpp"
#include "core/units.hpp"

namespace peftrun {

GpuWatchdog::GpuWatchdog(double timeout_seconds, std::function<Marker()> queue_marker,
                         std::function<void(const Error&)> fail)
    : timeout_seconds_(timeout_seconds),
      interval_seconds_(std::min(timeout_seconds / 40, 10.0)),
      queue_marker_(std::move(queue_marker)),
      fail_(std::move(fail)),
      judge_([this](const std::stop_token& stop) { judge(stop); }),
      prober_([this](const std::stop_token& stop) { probe(stop); }) {}

void GpuWatchdog::mark() {
  Marker marker = queue_marker_();
  const std::scoped_lock lock(mutex_);
  new_markers_.push_back(std::move(marker));
}

void GpuWatchdog::probe(const std::stop_token& stop) {
  std::deque<Marker> ahead;
  while (sleep_unless_stopped(interval_seconds_, stop)) {
    try {
      {
        const std::scoped_lock lock(mutex_);
        std::ranges::move(new_markers_, std::back_inserter(ahead));
        new_markers_.clear();
      }
      for (; !ahead.empty() && ahead.front()(); ahead.pop_front()) has_advanced_ = true;
      ahead.push_back(queue_marker_());
    } catch (const Error&) {
      // A GPU that has failed has not hung. The main thread meets the error too, and knows where.
      has_advanced_ = true;
    }
  }
}

void GpuWatchdog::judge(const std::stop_token& stop) {
  for (double stalled = 0; stalled < timeout_seconds_;) {
    const Stopwatch stopwatch;
    if (!sleep_unless_stopped(interval_seconds_, stop)) return;
    // Time in which this process stood still, as in a suspended job, does not count.
    const double passed = std::min(stopwatch.seconds(), 2 * interval_seconds_);
    stalled = has_advanced_.exchange(false) ? 0 : stalled + passed;
  }
  fail_(RunError(
      "its GPU has finished no work for {}, so it has hung, or waits for a rank that has; look at nvidia-smi "
      "and for Xid errors in dmesg, or raise distributed.timeout",
      format_duration(timeout_seconds_)));
}

std::unique_ptr<GpuWatchdog> watch_gpu(World& world, at::Device device, double timeout_seconds) {
  if (!device.is_cuda()) return nullptr;
  return std::make_unique<GpuWatchdog>(
      timeout_seconds, [] { return gpu().queue_marker(); },
      [&world](const Error& error) { world.abort(error.code(), error.what()); });
}

}  // namespace peftrun
