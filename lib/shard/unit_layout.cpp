#include "shard/unit_layout.hpp"

#include "core/units.hpp"
#include "quant/stored_formats.hpp"

namespace peftrun {

Storage Storage::from(Quantization quantization, bool double_quant, at::ScalarType compute_dtype) {
  return {find_codec(name_of(quantization), double_quant), compute_dtype};
}

UnitLayout UnitLayout::of(const Unit& unit, const Storage& storage) {
  UnitLayout layout;
  for (const WeightRows& rows : unit) {
    // 16-bit weights stay so under float32 compute: widening them on use is exact, and they travel at half
    // the size.
    const at::ScalarType stored = rows.tensor.dtype;
    const at::ScalarType widest = rows.keep_float32 ? at::kFloat : storage.compute_dtype;
    const bool is_narrower = c10::elementSize(stored) < c10::elementSize(widest);
    const WeightFormat format =
        rows.quantized ? rows.quantized->format
                       : WeightFormat{.codec = rows.quantizable ? storage.linear_codec : &codecs::kDense,
                                      .dense_dtype = is_narrower ? stored : widest,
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
