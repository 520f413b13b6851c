#include "shard/unit_layout.hpp"

#include "config/sections/model.hpp"
#include "core/units.hpp"

namespace peftrun {

Storage Storage::from(const ModelConfig& config, at::ScalarType compute_dtype) {
  return {encoding_named(name_of(config.quantization), config.double_quant).value(), compute_dtype};
}

UnitLayout UnitLayout::of(const Unit& unit, const Storage& storage) {
  UnitLayout layout;
  for (const WeightRows& rows : unit) {
    // 16-bit weights stay so under float32 compute: widening them on use is exact, and they travel at half
    // the size.
    const at::ScalarType stored = rows.tensor.dtype;
    const bool is_narrower = c10::elementSize(stored) < c10::elementSize(storage.compute_dtype);
    const WeightFormat format =
        rows.quantized
            ? rows.quantized->format
            : WeightFormat{.encoding = rows.quantizable ? storage.linear_encoding : WeightEncoding::kDense,
                           .dense_dtype = is_narrower ? stored : storage.compute_dtype,
                           .rows = rows.count,
                           .columns = rows.tensor.columns()};
    layout.slots[rows.name] = {format, layout.bytes};
    layout.bytes += format.bytes();
  }
  return layout;
}

int64_t UnitLayout::shard_bytes(int ranks) const {
  return round_up(ceil_div(bytes, ranks), kWeightAlignment);
}

}  // namespace peftrun
