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
  const std::array ends{0, base.first_expert_unit_, base.units()};
  for (size_t i = 0; i < pairs_.size(); ++i) {
    for (Buffer& buffer : pairs_[i].buffers)
      buffer.bytes =
          at::empty({base.largest_shard(ends[i], ends[i + 1]) * group.size()}, compute.options(at::kByte));
  }
}

void GatherWindow::plan(const std::vector<int>& route) {
  for (const int unit : route) pair_for(unit).route.push_back(unit);
}

Lease GatherWindow::acquire(int unit) {
  DoubleBuffer& pair = pair_for(unit);
  ensure(pair.leased_unit == kNone, "one unit is leased at a time");
  ensure(!pair.route.empty() && pair.route.front() == unit, "units are acquired in the planned order");
  pair.route.pop_front();
  if (on_acquire_) on_acquire_();
  if (in_place_) {
    pair.leased_bytes = base_.shards_;
  } else {
    Buffer& buffer = fetch(unit);
    buffer.arrival.wait();
    if (kept_.empty()) pair.last_used = &buffer;
    pair.leased_bytes = buffer.bytes;
    // The other buffer's lease has ended, and a gather begins only after the compute that is already queued.
    if (!pair.route.empty()) fetch(pair.route.front());
  }
  pair.leased_unit = unit;
  return {*this, unit};
}

void GatherWindow::visit_blocks(const BlockVisit& visit) {
  const auto units_of = [&](int layer) {
    std::vector<int> units{layer};
    for (const ExpertUnit& part : expert_units(layer)) units.push_back(part.unit);
    return units;
  };
  const int layers = static_cast<int>(base_.expert_units_.size());
  for (int layer = 0; layer < layers; ++layer) plan(units_of(layer));
  for (int layer = 0; layer < layers; ++layer) {
    for (const int unit : units_of(layer)) visit(layer, acquire(unit).weights());
  }
}

void GatherWindow::keep_units(bool keeps) {
  for (DoubleBuffer& pair : pairs_) {
    ensure(pair.route.empty() && pair.leased_unit == kNone, "units are kept or freed between routes");
    pair.leased_bytes.reset();
  }
  kept_.resize(keeps && !in_place_ ? base_.layouts_.size() : 0);
}

GatherWindow::Buffer& GatherWindow::fetch(int unit) {
  DoubleBuffer& pair = pair_for(unit);
  const std::span<Buffer> candidates =
      kept_.empty() ? std::span<Buffer>(pair.buffers) : std::span(&kept_.at(unit), 1);
  if (const auto held = std::ranges::find(candidates, unit, &Buffer::unit); held != candidates.end())
    return *held;
  Buffer& buffer = pair.last_used == candidates.data() ? candidates.back() : candidates.front();
  const Tensor shard = base_.shard(unit);
  if (!buffer.bytes.defined())
    buffer.bytes = pair.buffers[0].bytes.new_empty({shard.numel() * group_.size()});
  buffer.unit = unit;
  buffer.arrival = group_.all_gather(buffer.bytes.narrow(0, 0, shard.numel() * group_.size()), shard);
  gathered_bytes_ += shard.numel() * (group_.size() - 1);
  return buffer;
}

PackedWeight GatherWindow::weight(const std::string& name) const {
  const auto slot_in = [&](const DoubleBuffer& pair) -> const UnitLayout::Slot* {
    if (pair.leased_unit == kNone) return nullptr;
    const auto& slots = base_.layouts_[pair.leased_unit].slots;
    const auto found = slots.find(name);
    return found == slots.end() ? nullptr : &found->second;
  };
  const UnitLayout::Slot* slot = slot_in(pairs_.front());
  const DoubleBuffer& pair = slot != nullptr ? pairs_.front() : pairs_.back();
  if (slot == nullptr) slot = slot_in(pair);
  ensure(slot != nullptr, "a weight is read under its unit's lease");
  return {slot->format, pair.leased_bytes, (in_place_ ? base_.starts_[pair.leased_unit] : 0) + slot->offset};
}

bool GatherWindow::holds(const std::string& name) const {
  return std::ranges::any_of(pairs_, [&](const DoubleBuffer& pair) {
    return pair.leased_unit != kNone && base_.layouts_[pair.leased_unit].slots.contains(name);
  });
}

}  // namespace peftrun
