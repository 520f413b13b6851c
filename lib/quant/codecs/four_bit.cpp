#include "quant/codecs/four_bit.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/bucketize.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/stack.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>
#include <vector>

#include "core/units.hpp"
#include "kernels/api/quantized.hpp"

namespace peftrun {
namespace {

// The 256 values of a quantized scale, ascending: 0, 1, and for each decade from 1e-6 to 1 twice as many as
// in the last, evenly spaced, with both signs (the dynamic type of Dettmers et al., arXiv 2110.02861).
std::vector<float> scale_levels() {
  std::vector<float> levels{0.0F, 1.0F};
  for (int decade = 0, steps = 1; decade < 7; ++decade, steps *= 2) {
    for (int step = 0; step < steps; ++step) {
      const auto level = static_cast<float>(std::pow(10.0, decade - 6) * (0.1 + 0.9 * (step + 0.5) / steps));
      levels.insert(levels.end(), {level, -level});
    }
  }
  std::ranges::sort(levels);
  return levels;
}

// [count] -> [ceil(count / size), size], the last row filled up with zeros.
Tensor in_blocks(const Tensor& values, int64_t size) {
  return at::constant_pad_nd(values, {0, round_up(values.numel(), size) - values.numel()}).view({-1, size});
}

// Each value's code is the number of midpoints strictly below value / (its block's largest magnitude).
// Fills `largest` and returns the codes, [count].
Tensor encode_blocks(const Tensor& values, int64_t block_size, const Tensor& midpoints,
                     const Tensor& largest) {
  const Tensor blocks = in_blocks(values, block_size);
  largest.copy_(blocks.abs().amax(1));
  const Tensor codes =
      at::bucketize(blocks * largest.reciprocal().unsqueeze(1), midpoints, /*out_int32=*/true);
  return codes.masked_fill((largest == 0).unsqueeze(1), 0)
      .flatten()
      .narrow(0, 0, values.numel())
      .to(at::kByte);
}

Tensor decode_blocks(const Tensor& codes, int64_t block_size, const Tensor& levels, const Tensor& largest) {
  const Tensor blocks = in_blocks(levels.index_select(0, codes.to(at::kInt)), block_size);
  return (blocks * largest.unsqueeze(1)).flatten().narrow(0, 0, codes.numel());
}

void quantize_reference(const Tensor& weights, const Tensor& codes, const Tensor& scales,
                        const kernels::CodeTable& table) {
  const Tensor midpoints = upload(std::to_array(table.midpoints), weights.device());
  const Tensor places = encode_blocks(weights.to(at::kFloat), kernels::kCodeBlock, midpoints, scales);
  const Tensor by_book =
      upload(std::to_array(table.ascending), weights.device()).index_select(0, places.to(at::kInt));
  const Tensor is_zero = (scales == 0).repeat_interleave(kernels::kCodeBlock).narrow(0, 0, weights.numel());
  const Tensor pairs = in_blocks(by_book.masked_fill(is_zero, 0), 2);
  codes.copy_(pairs.select(1, 0) * 16 + pairs.select(1, 1));
}

void dequantize_4bit_reference(const WeightFormat& format, const Tensor& bytes, const Tensor& weights) {
  const FourBitViews packed = FourBitViews::of(format, bytes);
  Tensor scales = packed.scales;
  if (packed.scale_codes.defined()) {
    scales = decode_blocks(packed.scale_codes, kernels::kScaleBlock, packed.scale_levels, packed.scales) +
             packed.scale_offset;
  }
  const Tensor codes = at::stack({packed.codes.bitwise_right_shift(4), packed.codes.bitwise_and(15)}, 1);
  const Tensor levels = upload(std::to_array(kernels::table_of(packed.book).levels), weights.device());
  weights.view(-1).copy_(
      decode_blocks(codes.flatten().narrow(0, 0, weights.numel()), kernels::kCodeBlock, levels, scales));
}

// weights: [count], codes: [ceil(count / 2)], scales: [ceil(count / 64)].
void quantize_4bit(const Tensor& weights, const Tensor& codes, const Tensor& scales, kernels::CodeBook book,
                   const Compute& compute) {
  if (compute.reference) return quantize_reference(weights, codes, scales, kernels::table_of(book));
  kernels_for(weights).run(kernels::Quantize4Bit{.type = kernel_type(weights),
                                                 .weights = weights.data_ptr(),
                                                 .count = weights.numel(),
                                                 .codes = codes.data_ptr<uint8_t>(),
                                                 .scales = scales.data_ptr<float>(),
                                                 .book = book});
}

// Double quantization of a whole weight's block scales.
void quantize_scales(const Tensor& scales, const FourBitViews& packed) {
  const Tensor levels = upload(scale_levels(), scales.device());
  const Tensor midpoints = (levels.slice(0, 0, -1) + levels.slice(0, 1)) / 2;
  packed.scale_levels.copy_(levels);
  // In float64 the order of the sum, which follows the device and its threads, is lost in the final rounding.
  packed.scale_offset.copy_(scales.mean(at::kDouble));
  packed.scale_codes.copy_(
      encode_blocks(scales - packed.scale_offset, kernels::kScaleBlock, midpoints, packed.scales));
}

bool pack_4bit(const WeightFormat& format, const RowReader& read_rows, const Tensor& bytes,
               const Compute& compute) {
  const FourBitViews packed = FourBitViews::of(format, bytes);
  const bool nested = *format.codec->double_quant;
  const Tensor scales =
      nested ? at::empty({FourBitSections::of(format).blocks}, compute.options(at::kFloat)) : packed.scales;
  for_each_slab(format, read_rows, [&](int64_t first, const Tensor& slab) {
    const at::ScalarType dtype = slab.scalar_type() == at::kDouble ? at::kFloat : slab.scalar_type();
    const int64_t start = first * format.columns;
    quantize_4bit(slab.flatten().to(compute.device, dtype),
                  packed.codes.narrow(0, start / 2, ceil_div(slab.numel(), 2)),
                  scales.narrow(0, start / kernels::kCodeBlock, ceil_div(slab.numel(), kernels::kCodeBlock)),
                  packed.book, compute);
  });
  if (nested) quantize_scales(scales, packed);
  return is_finite(scales);
}

kernels::PackedMatrix locate_4bit(const WeightFormat& format, const uint8_t* bytes) {
  const FourBitSections sections = FourBitSections::of(format);
  kernels::PackedMatrix matrix{.encoding = kernels::Encoding::kFourBit,
                               .rows = format.rows,
                               .columns = format.columns,
                               .codes = bytes,
                               .scales = bytes + sections.scales,
                               .book = code_book(*format.codec)};
  if (*format.codec->double_quant) {
    matrix.scale_levels = reinterpret_cast<const float*>(bytes + sections.scale_levels);
    matrix.scale_codes = bytes + sections.scale_codes;
    matrix.scale_offset = reinterpret_cast<const float*>(bytes + sections.scale_offset);
  }
  return matrix;
}

constexpr Codec four_bit_codec(std::string_view name, bool nested) {
  return {.name = name,
          .double_quant = nested,
          .bytes = [](const WeightFormat& format) { return FourBitSections::of(format).end; },
          .locate = locate_4bit,
          .dequantize_reference = dequantize_4bit_reference,
          .quantize = pack_4bit};
}

}  // namespace

const Codec codecs::kNf4 = four_bit_codec("nf4", false);
const Codec codecs::kNf4Nested = four_bit_codec("nf4", true);
const Codec codecs::kFp4 = four_bit_codec("fp4", false);
const Codec codecs::kFp4Nested = four_bit_codec("fp4", true);

FourBitSections FourBitSections::of(const WeightFormat& format) {
  constexpr int64_t kFloatBytes = sizeof(float);
  const bool nested = *format.codec->double_quant;
  const int64_t blocks = ceil_div(format.count(), kernels::kCodeBlock);
  const int64_t scale_count = nested ? ceil_div(blocks, kernels::kScaleBlock) : blocks;
  int64_t next = 0;
  const auto place = [&](int64_t size) {
    return std::exchange(next, round_up(next + size, kWeightAlignment));
  };
  place(ceil_div(format.count(), 2));
  return {.blocks = blocks,
          .scale_count = scale_count,
          .scales = place(scale_count * kFloatBytes),
          .scale_codes = place(nested ? blocks : 0),
          .scale_levels = place(nested ? kScaleLevelCount * kFloatBytes : 0),
          .scale_offset = place(nested ? kFloatBytes : 0),
          .end = next};
}

kernels::CodeBook code_book(const Codec& codec) {
  return codec.name == "fp4" ? kernels::CodeBook::kFp4 : kernels::CodeBook::kNf4;
}

FourBitViews FourBitViews::of(const WeightFormat& format, const Tensor& bytes) {
  const FourBitSections sections = FourBitSections::of(format);
  const auto floats = [&](int64_t offset, int64_t count) {
    return bytes.narrow(0, offset, 4 * count).view(at::kFloat);
  };
  FourBitViews views{.book = code_book(*format.codec),
                     .codes = bytes.narrow(0, 0, ceil_div(format.count(), 2)),
                     .scales = floats(sections.scales, sections.scale_count)};
  if (*format.codec->double_quant) {
    views.scale_codes = bytes.narrow(0, sections.scale_codes, sections.blocks);
    views.scale_levels = floats(sections.scale_levels, kScaleLevelCount);
    views.scale_offset = floats(sections.scale_offset, 1);
  }
  return views;
}

Tensor FourBitViews::dequantize(int64_t count) const {
  const Tensor row = unpack_on_host({.encoding = kernels::Encoding::kFourBit,
                                     .rows = 1,
                                     .columns = count,
                                     .codes = codes.data_ptr(),
                                     .scales = scales.data_ptr(),
                                     .scale_levels = static_cast<const float*>(data_or_null(scale_levels)),
                                     .book = book,
                                     .scale_codes = static_cast<const uint8_t*>(data_or_null(scale_codes)),
                                     .scale_offset = static_cast<const float*>(data_or_null(scale_offset))});
  return row[0];
}

}  // namespace peftrun
