#include "shard/sharded_base.hpp"

#include <ATen/ops/empty.h>

#include <algorithm>

#include "core/console/meter.hpp"
#include "core/units.hpp"
#include "device/memory.hpp"
#include "quant/packed_weight.hpp"

namespace peftrun {
namespace {

void pack_unit(const Unit& unit, const UnitLayout& layout, const Tensor& bytes, const Compute& compute) {
  bytes.zero_();
  for (const WeightRows& rows : unit) {
    const auto& [format, offset] = layout.slots.at(rows.name);
    if (rows.quantized) {
      rows.quantized->read_into(bytes.narrow(0, offset, format.bytes()));
      continue;
    }
    const RowReader read = [&](int64_t first, int64_t count) {
      return rows.tensor.read_rows(rows.first + first, count);
    };
    if (format.codec->quantize(format, read, bytes.narrow(0, offset, format.bytes()), compute)) continue;
    const bool may_overflow =
        format.is_dense() && format.dense_dtype == at::kHalf && rows.tensor.dtype != at::kHalf;
    if (format.codec->has_float16_range)
      throw InputError(
          "{} holds NaN, infinity or a value beyond float16, which {} passes through; check the model, or "
          "use another model.quantization",
          rows.tensor.origin, format.codec->name);
    throw InputError("{} holds NaN or infinity{}; download the model again", rows.tensor.origin,
                     may_overflow ? ", or is too large for float16 and needs another model.dtype" : "");
  }
}

}  // namespace

ShardedBase ShardedBase::load(const SplitUnits& model, const Storage& storage, const Compute& compute,
                              bool offload, Collectives& group, World& world) {
  ShardedBase base;
  base.offloaded_ = offload;
  base.first_expert_unit_ = model.first_expert_unit;
  base.expert_units_ = model.by_layer;
  for (const Unit& unit : model.units) {
    base.layouts_.push_back(UnitLayout::of(unit, storage));
    base.starts_.push_back(base.starts_.back() + base.layouts_.back().shard_bytes(group.size()));
  }
  const auto device_bytes = [&](int64_t count) { return at::empty({count}, compute.options(at::kByte)); };
  const Tensor packed = world.phase("load", [&] {
    base.shards_ =
        offload ? host_bytes(base.starts_.back(), compute.device) : device_bytes(base.starts_.back());
    return device_bytes(base.largest_shard(0, base.units()) * group.size());
  });
  const auto whole = [&](int unit) { return packed.narrow(0, 0, base.shard(unit).numel() * group.size()); };

  const int units = base.units();
  Meter meter;
  // A round ends in a phase of the whole world, so a larger group idles through the smallest one's last
  // rounds.
  const int64_t rounds = ceil_div(units, world.smallest(group.size()));
  for (int round = 0; round < rounds; ++round) {
    const int first = round * group.size();
    const int end = std::min(units, first + group.size());
    const int mine = first + group.rank();
    world.phase("load", [&] {
      if (mine < end) pack_unit(model.units[mine], base.layouts_[mine], whole(mine), compute);
    });
    for (int unit = first; unit < end; ++unit) {
      const Tensor received = offload ? device_bytes(base.shard(unit).numel()) : base.shard(unit);
      group.scatter(received, whole(unit), unit - first).wait();
      if (offload) base.shard(unit).copy_(received);
    }
    meter.update([&] {
      return Reading{"loading",
                     static_cast<double>(base.starts_[end]) / static_cast<double>(base.starts_.back()),
                     {memory_figure(peak_memory(compute.device))}};
    });
  }
  return base;
}

int64_t ShardedBase::whole_bytes() const {
  int64_t bytes = 0;
  for (const UnitLayout& layout : layouts_) bytes += layout.bytes;
  return bytes;
}

int64_t ShardedBase::largest_shard(int first_unit, int end_unit) const {
  int64_t largest = 0;
  for (int unit = first_unit; unit < end_unit; ++unit)
    largest = std::max(largest, starts_[unit + 1] - starts_[unit]);
  return largest;
}

}  // namespace peftrun
