// What must hold for weights of any shape, on seeded cases.
#include <ATen/TensorOperators.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>

#include "../draws.hpp"
#include "core/files/scratch_folder.hpp"
#include "core/units.hpp"
#include "doctor/compare.hpp"
#include "formats/safetensors.hpp"
#include "quant/codecs/four_bit.hpp"
#include "quant/codecs/int8.hpp"
#include "quant/packed_weight.hpp"
#include "shard/unit_layout.hpp"

namespace peftrun {
namespace {

Tensor draw_matrix(Draws& draw) {
  const auto rows = draw.one_of<int64_t>({1, 2, 64, draw.between(1, 150)});
  const auto columns = draw.one_of<int64_t>({1, 63, 64, 65, draw.between(1, 300)});
  return keyed_values({rows, columns}, draw.key());
}

Tensor filled_bytes(int64_t count, int value) { return at::empty({count}, at::kByte).fill_(value); }

PackedWeight pack_into(const Tensor& bytes, const WeightFormat& format, const Tensor& matrix,
                       const Compute& compute) {
  REQUIRE(format.codec->quantize(
      format, [&](int64_t first, int64_t count) { return matrix.narrow(0, first, count); }, bytes, compute));
  return {format, bytes};
}

PackedWeight packed(const WeightFormat& format, const Tensor& matrix, const Compute& compute = {}) {
  return pack_into(filled_bytes(format.bytes(), 0), format, matrix, compute);
}

}  // namespace

TEST_CASE("any unit's weights are aligned, apart, within the shards, and unharmed by their neighbours") {
  for (uint64_t seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    Draws draw(seed);
    Unit unit;
    for (int64_t weights = draw.between(1, 6); weights > 0; --weights) {
      const Tensor matrix = draw_matrix(draw).to(draw.one_of({at::kFloat, at::kBFloat16, at::kHalf}));
      unit.push_back({std::to_string(draw.key()), LazyTensor::from(matrix), 0, matrix.size(0), draw.flag()});
    }
    const Storage storage{draw.one_of({&codecs::kDense, &codecs::kNf4, &codecs::kNf4Nested, &codecs::kFp4,
                                       &codecs::kFp4Nested, &codecs::kInt8}),
                          draw.one_of({at::kFloat, at::kBFloat16})};
    const UnitLayout layout = UnitLayout::of(unit, storage);
    const auto ranks = static_cast<int>(draw.between(1, 70));
    const int64_t shard = layout.shard_bytes(ranks);
    REQUIRE(shard % kWeightAlignment == 0);
    REQUIRE((shard * ranks >= layout.bytes && (shard - kWeightAlignment) * ranks < layout.bytes));

    constexpr int kUntouched = 0xff;  // NaN in every type.
    const Tensor buffer = filled_bytes(layout.bytes + kWeightAlignment, kUntouched);
    const Compute compute{.dtype = storage.compute_dtype};
    std::vector<PackedWeight> in_unit;
    // Backwards, so that a write past a weight's end lands in one that is already there.
    std::ranges::reverse(unit);
    int64_t end = layout.bytes;
    for (const WeightRows& rows : unit) {
      const auto& [format, offset] = layout.slots.at(rows.name);
      REQUIRE((offset % kWeightAlignment == 0 && offset + format.bytes() == std::exchange(end, offset)));
      REQUIRE(format.codec == (rows.quantizable ? storage.linear_codec : &codecs::kDense));
      in_unit.push_back(
          pack_into(buffer.narrow(0, offset, format.bytes()), format, rows.tensor.read(), compute));
    }
    REQUIRE(end == 0);
    REQUIRE(buffer.slice(0, layout.bytes).equal(filled_bytes(kWeightAlignment, kUntouched)));
    for (size_t i = 0; i < unit.size(); ++i)
      REQUIRE(in_unit[i].dense(compute).equal(
          packed(in_unit[i].format(), unit[i].tensor.read(), compute).dense(compute)));
  }
}

TEST_CASE("a unit narrows float32 weights to the compute type, but for those declared to keep it") {
  const LazyTensor values = LazyTensor::from(keyed_values({5, 1}, 1));
  const Unit unit{{.name = "plain", .tensor = values, .count = 5},
                  {.name = "kept", .tensor = values, .count = 5, .keep_float32 = true}};
  const UnitLayout layout = UnitLayout::of(unit, {.compute_dtype = at::kBFloat16});
  CHECK(layout.slots.at("plain").format.dense_dtype == at::kBFloat16);
  CHECK(packed(layout.slots.at("kept").format, values.read()).stored().equal(values.read()));
}

TEST_CASE("any matrix is quantized to within half a level's gap of each block's scale") {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    CAPTURE(seed);
    Draws draw(seed);
    Tensor matrix = draw_matrix(draw).pow(draw.one_of({1, 3, 9})) * draw.one_of({1e-12, 0.02, 1.0, 1e12});
    if (draw.flag()) matrix.select(0, draw.between(0, matrix.size(0) - 1)).zero_();
    const Codec* codec =
        draw.one_of({&codecs::kNf4, &codecs::kNf4Nested, &codecs::kFp4, &codecs::kFp4Nested, &codecs::kInt8});
    // int8 is defined on float16 values, as in bitsandbytes.
    if (codec == &codecs::kInt8) matrix = matrix.clamp(-6e4, 6e4).to(at::kHalf).to(at::kFloat);
    const WeightFormat format{codec, at::kFloat, matrix.size(0), matrix.size(1)};
    const Tensor restored = packed(format, matrix).dense({});
    REQUIRE(restored.equal(packed(format, matrix, {.reference = true}).dense({.reference = true})));

    const int64_t block = codec == &codecs::kInt8 ? format.columns : 64;
    const auto block_peaks = [&](const Tensor& values) {
      const Tensor padded = values.new_zeros({round_up(values.numel(), block)});
      padded.narrow(0, 0, values.numel()).copy_(values.flatten());
      return padded.view({-1, block}).abs().amax(1);
    };
    // The widest gaps are from -1 to -0.696 in NF4, from 2/3 to 1 in FP4, and 1/127.
    const bool is_nf4 = codec == &codecs::kNf4 || codec == &codecs::kNf4Nested;
    const double half_gap = codec == &codecs::kInt8 ? 0.00394 : (is_nf4 ? 0.152 : 0.1667);
    Tensor allowed = block_peaks(matrix) * half_gap;
    // A nested scale is itself a code, of levels at most 0.0141 apart, relative to the largest scale.
    if (codec->double_quant == true) allowed += matrix.abs().max() * 0.0141;
    REQUIRE(block_peaks(restored - matrix).le(allowed).all().item<bool>());
    if (codec == &codecs::kNf4 || codec == &codecs::kFp4)
      REQUIRE(packed(format, restored).dense({}).equal(restored));
  }
}

TEST_CASE("any tensors come back from a safetensors file, whole and by rows") {
  const ScratchFolder folder;
  for (uint64_t seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    Draws draw(seed);
    std::map<std::string, Tensor> tensors;
    for (int64_t count = draw.between(0, 6); count > 0; --count) {
      std::vector<int64_t> shape(draw.between(0, 4));
      for (int64_t& size : shape) size = draw.between(0, 7);
      const auto dtype = draw.one_of({at::kDouble, at::kFloat, at::kBFloat16, at::kHalf, at::kLong, at::kInt,
                                      at::kShort, at::kChar, at::kByte, at::kBool});
      const Tensor values = (keyed_values(shape, draw.key()).abs() * 100).to(dtype);
      const std::string name = draw.one_of({"", "layer.", "é\"\\\n"}) + std::to_string(count);
      tensors[name] = shape.size() > 1 && draw.flag() ? values.transpose(0, 1) : values;
    }
    stage_safetensors(folder.path() / "file", tensors).commit();
    const StoredTensors stored = open_safetensors(folder.path() / "file");
    REQUIRE(stored.size() == tensors.size());
    for (const auto& [name, tensor] : tensors) {
      REQUIRE((stored.at(name).dtype == tensor.scalar_type() && stored.at(name).read().equal(tensor)));
      if (tensor.dim() == 0 || tensor.size(0) == 0) continue;
      const int64_t first = draw.between(0, tensor.size(0) - 1);
      const int64_t count = draw.between(1, tensor.size(0) - first);
      REQUIRE(stored.at(name).read_rows(first, count).equal(tensor.narrow(0, first, count)));
    }
  }
}

}  // namespace peftrun
