#include "engine/block_inputs.hpp"

#include <ATen/ops/empty.h>

#include "device/memory.hpp"

namespace peftrun {

Tensor OffloadArena::take(int64_t count, const Compute& compute) {
  if (compute.device.is_cpu()) return at::empty({count}, compute.options());
  const int64_t bytes = count * static_cast<int64_t>(c10::elementSize(compute.dtype));
  if (!pinned_.defined() || pinned_.numel() < bytes) {
    if (pinned_.defined()) synchronize(compute.device);  // The last pass's copies may still be queued.
    pinned_.reset();
    pinned_ = host_bytes(bytes, compute.device);
  }
  return pinned_.narrow(0, 0, bytes).view(compute.dtype);
}

void BlockInputs::push(const Tensors& inputs) {
  const Tensor& input = inputs.front();
  if (on_host_.defined() && !entries_.empty()) {
    entries_.back().copy.wait();
    entries_.back().on_device.reset();
  }
  Entry& entry =
      entries_.emplace_back(Entry{.on_device = input, .shared = {inputs.begin() + 1, inputs.end()}});
  if (!on_host_.defined()) return;
  entry.on_host =
      on_host_[std::ssize(entries_) - 1].flatten().narrow(0, 0, input.numel()).view(input.sizes());
  entry.copy = start_copy(entry.on_host, input);
}

Tensors BlockInputs::pop() {
  entries_.back().copy.wait();
  const Tensor input = entries_.back().on_device;
  Tensors inputs = std::move(entries_.back().shared);
  inputs.insert(inputs.begin(), input);
  entries_.pop_back();
  if (on_host_.defined() && !entries_.empty()) {
    Entry& next = entries_.back();
    next.on_device = at::empty(next.on_host.sizes(), input.options());
    next.copy = start_copy(next.on_device, next.on_host);
  }
  return inputs;
}

}  // namespace peftrun
