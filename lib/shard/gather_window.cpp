#include "shard/gather_window.hpp"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <span>

namespace peftrun {

GatherWindow::GatherWindow(const ShardedBase& base, Collectives& group, const Compute& compute,
                           std::function<void()> on_acquire)
    : base_(base),
      group_(group),
      on_acquire_(std::move(on_acquire)),
      in_place_(group.size() == 1 && !base.offloaded_) {
  if (in_place_) return;
  for (Buffer& buffer : buffers_)
    buffer.bytes = at::empty({base.largest_shard() * group.size()}, compute.options(at::kByte));
}

void GatherWindow::plan(const std::vector<int>& route) {
  route_.insert(route_.end(), route.begin(), route.end());
}

Lease GatherWindow::acquire(int unit) {
  ensure(leased_unit_ == kNone, "one unit is leased at a time");
  ensure(!route_.empty() && route_.front() == unit, "units are acquired in the planned order");
  route_.pop_front();
  if (on_acquire_) on_acquire_();
  if (in_place_) {
    leased_bytes_ = base_.shards_;
  } else {
    Buffer& buffer = fetch(unit);
    buffer.arrival.wait();
    if (kept_.empty()) last_used_ = &buffer;
    leased_bytes_ = buffer.bytes;
    // The other buffer's lease has ended, and a gather begins only after the compute that is already queued.
    if (!route_.empty()) fetch(route_.front());
  }
  leased_unit_ = unit;
  return Lease(*this);
}

void GatherWindow::keep_units(bool keeps) {
  ensure(route_.empty() && leased_unit_ == kNone, "units are kept or freed between routes");
  kept_.resize(keeps && !in_place_ ? base_.layouts_.size() : 0);
  leased_bytes_.reset();
}

GatherWindow::Buffer& GatherWindow::fetch(int unit) {
  const std::span<Buffer> candidates =
      kept_.empty() ? std::span<Buffer>(buffers_) : std::span(&kept_.at(unit), 1);
  if (const auto held = std::ranges::find(candidates, unit, &Buffer::unit); held != candidates.end())
    return *held;
  Buffer& buffer = last_used_ == candidates.data() ? candidates.back() : candidates.front();
  const Tensor shard = base_.shard(unit);
  if (!buffer.bytes.defined()) buffer.bytes = buffers_[0].bytes.new_empty({shard.numel() * group_.size()});
  buffer.unit = unit;
  buffer.arrival = group_.all_gather(buffer.bytes.narrow(0, 0, shard.numel() * group_.size()), shard);
  gathered_bytes_ += shard.numel() * (group_.size() - 1);
  return buffer;
}

PackedWeight GatherWindow::weight(const std::string& name) const {
  ensure(leased_unit_ != kNone, "a weight is read under its unit's lease");
  const auto& slots = base_.layouts_[leased_unit_].slots;
  const auto found = slots.find(name);
  ensure(found != slots.end(), "a weight is read under its unit's lease");
  const auto& [format, offset] = found->second;
  return {format, leased_bytes_, (in_place_ ? base_.starts_[leased_unit_] : 0) + offset};
}

}  // namespace peftrun
