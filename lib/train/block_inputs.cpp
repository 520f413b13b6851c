#include "train/block_inputs.hpp"

#include <ATen/ops/empty.h>

#include "device/memory.hpp"

namespace peftrun {

Tensor OffloadArena::take(int64_t count, const Compute& compute) {
  if (compute.device.is_cpu()) return at::empty({count}, compute.options());
  const int64_t bytes = count * static_cast<int64_t>(c10::elementSize(compute.dtype));
  if (!pinned_.defined() || pinned_.numel() < bytes) {
    if (pinned_.defined()) synchronize(compute.device);  // The last sweep's copies may still be queued.
    pinned_.reset();
    pinned_ = host_bytes(bytes, compute.device);
  }
  return pinned_.narrow(0, 0, bytes).view(compute.dtype);
}

void BlockInputs::push(const Tensor& input) {
  if (on_host_.defined() && !entries_.empty()) {
    entries_.back().copy.wait();
    entries_.back().on_device.reset();
  }
  Entry& entry = entries_.emplace_back(Entry{.on_device = input});
  if (on_host_.defined()) entry.copy = start_copy(on_host_[std::ssize(entries_) - 1], input);
}

Tensor BlockInputs::pop() {
  entries_.back().copy.wait();
  Tensor input = entries_.back().on_device;
  entries_.pop_back();
  if (on_host_.defined() && !entries_.empty()) {
    Entry& next = entries_.back();
    next.on_device = at::empty(input.sizes(), input.options());
    next.copy = start_copy(next.on_device, on_host_[std::ssize(entries_) - 1]);
  }
  return input;
}

}  // namespace peftrun
