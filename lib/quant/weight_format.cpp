#include "quant/weight_format.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "config/values/quantization.hpp"
#include "core/units.hpp"
#include "kernels/code_books.hpp"
#include "quant/four_bit.hpp"

namespace peftrun {
namespace {

struct EncodingName {
  WeightEncoding encoding;
  Quantization quantization;
  std::optional<bool> double_quant;
};

constexpr auto kNames = std::to_array<EncodingName>({
    {WeightEncoding::kDense, Quantization::kNone},
    {WeightEncoding::kNf4, Quantization::kNf4, false},
    {WeightEncoding::kNf4Nested, Quantization::kNf4, true},
    {WeightEncoding::kFp4, Quantization::kFp4, false},
    {WeightEncoding::kFp4Nested, Quantization::kFp4, true},
    {WeightEncoding::kInt8, Quantization::kInt8},
});

const EncodingName& entry_of(WeightEncoding encoding) {
  return *std::ranges::find(kNames, encoding, &EncodingName::encoding);
}

}  // namespace

std::string_view quantization_name(WeightEncoding encoding) {
  return name_of(entry_of(encoding).quantization);
}

bool is_nested(WeightEncoding encoding) { return entry_of(encoding).double_quant.value_or(false); }

std::optional<WeightEncoding> encoding_named(std::string_view name, bool double_quant) {
  for (const EncodingName& known : kNames) {
    if (name_of(known.quantization) == name && known.double_quant.value_or(double_quant) == double_quant)
      return known.encoding;
  }
  return std::nullopt;
}

std::string describe(WeightEncoding encoding) {
  if (encoding == WeightEncoding::kDense) return "no quantization";
  std::string name(quantization_name(encoding));
  if (!entry_of(encoding).double_quant) return name;
  return name + (is_nested(encoding) ? " with" : " without") + " double quantization";
}

FourBitSections WeightFormat::four_bit_sections() const {
  constexpr int64_t kFloatBytes = sizeof(float);
  const bool nested = is_nested(encoding);
  const int64_t blocks = ceil_div(count(), kernels::kCodeBlock);
  const int64_t scale_count = nested ? ceil_div(blocks, kernels::kScaleBlock) : blocks;
  int64_t next = 0;
  const auto place = [&](int64_t size) {
    return std::exchange(next, round_up(next + size, kWeightAlignment));
  };
  place(ceil_div(count(), 2));
  return {.blocks = blocks,
          .scale_count = scale_count,
          .scales = place(scale_count * kFloatBytes),
          .scale_codes = place(nested ? blocks : 0),
          .scale_levels = place(nested ? kScaleLevelCount * kFloatBytes : 0),
          .scale_offset = place(nested ? kFloatBytes : 0),
          .end = next};
}

int64_t WeightFormat::int8_scales_offset() const { return round_up(count(), kWeightAlignment); }

int64_t WeightFormat::bytes() const {
  if (encoding == WeightEncoding::kInt8) return int8_scales_offset() + round_up(4 * rows, kWeightAlignment);
  if (encoding != WeightEncoding::kDense) return four_bit_sections().end;
  return round_up(count() * static_cast<int64_t>(c10::elementSize(dense_dtype)), kWeightAlignment);
}

}  // namespace peftrun
