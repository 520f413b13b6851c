#include "quant/codecs/groupwise.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/stack.h>
#include <c10/util/Float8_e4m3fn.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>
#include <utility>

#include "core/units.hpp"

namespace peftrun {
namespace {

using kernels::CodeType;

// One of the arrays in a weight's bytes.
struct GroupwiseSection {
  Tensor GroupwiseViews::* view;
  bool is_present;
  at::ScalarType dtype;
  int64_t rows;
  std::optional<int64_t> columns;  // A vector has none.

  int64_t bytes() const {
    return is_present ? rows * columns.value_or(1) * static_cast<int64_t>(c10::elementSize(dtype)) : 0;
  }
};

// Where each section starts; null for one that is absent.
using GroupwiseStarts = std::array<const void*, 5>;

std::array<GroupwiseSection, 5> groupwise_sections(const WeightFormat& format) {
  const GroupLayout& groups = format.groups;
  const int64_t row_bytes = ceil_div(format.columns * bits_of(code_type(*format.codec)), 8);
  const int64_t down = ceil_div(format.rows, groups.rows);
  const int64_t across = ceil_div(format.columns, groups.columns);
  return {{{&GroupwiseViews::codes, true, at::kByte, format.rows, row_bytes},
           {&GroupwiseViews::scales, true, groups.scale_dtype, down, across},
           {&GroupwiseViews::scale_levels, groups.scale_dtype == at::kByte, at::kFloat, 256},
           {&GroupwiseViews::zero_points, groups.has_zero_points, at::kByte, down, across},
           {&GroupwiseViews::column_groups, groups.has_column_groups, at::kInt, format.columns}}};
}

int64_t groupwise_bytes(const WeightFormat& format) {
  int64_t bytes = 0;
  for (const GroupwiseSection& section : groupwise_sections(format))
    bytes += round_up(section.bytes(), kWeightAlignment);
  return bytes;
}

int middle_code(CodeType type) { return is_integer(type) ? 1 << (bits_of(type) - 1) : 0; }

Tensor look_up(const Tensor& table, const Tensor& codes) {
  return table.index_select(0, codes.flatten().to(at::kInt)).view(codes.sizes());
}

void dequantize_groupwise_reference(const WeightFormat& format, const Tensor& bytes, const Tensor& weights) {
  const GroupwiseViews packed = GroupwiseViews::of(format, bytes);
  const CodeType type = code_type(*format.codec);
  const auto groups_of = [&](int64_t count, int64_t size) {
    return at::arange(count, weights.options().dtype(at::kInt)).div(size, "floor");
  };
  const auto spread = [&](const Tensor& grid) {
    return grid.index_select(0, groups_of(format.rows, format.groups.rows))
        .index_select(1, packed.column_groups.defined() ? packed.column_groups
                                                        : groups_of(format.columns, format.groups.columns));
  };
  Tensor codes = packed.codes;
  if (bits_of(type) == 4) {
    codes = at::stack({codes.bitwise_and(15), codes.bitwise_right_shift(4)}, 2).flatten(1);
    codes = codes.narrow(1, 0, format.columns);
  }
  const Tensor values = look_up(upload(code_values(type), weights.device()), codes);
  const Tensor centred =
      packed.zero_points.defined() ? values - spread(packed.zero_points) : values - middle_code(type);
  weights.copy_(centred * spread(packed.float_scales()));
}

kernels::PackedMatrix groupwise_matrix(const WeightFormat& format, at::ScalarType scale_dtype,
                                       const GroupwiseStarts& starts) {
  const auto [codes, scales, scale_levels, zero_points, column_groups] = starts;
  const CodeType type = code_type(*format.codec);
  return {.encoding = kernels::Encoding::kGroupwise,
          .stored_type = kernel_type(scale_levels != nullptr ? at::kFloat : scale_dtype),
          .rows = format.rows,
          .columns = format.columns,
          .codes = codes,
          .scales = scales,
          .scale_levels = static_cast<const float*>(scale_levels),
          .code_type = type,
          .zero_point = middle_code(type),
          .zero_points = static_cast<const uint8_t*>(zero_points),
          .column_groups = static_cast<const int32_t*>(column_groups),
          .group_rows = format.groups.rows,
          .group_width = format.groups.columns};
}

kernels::PackedMatrix locate_groupwise(const WeightFormat& format, const uint8_t* bytes) {
  GroupwiseStarts starts{};
  std::ranges::transform(groupwise_sections(format), starts.begin(), [&](const GroupwiseSection& section) {
    return section.is_present ? std::exchange(bytes, bytes + round_up(section.bytes(), kWeightAlignment))
                              : nullptr;
  });
  return groupwise_matrix(format, format.groups.scale_dtype, starts);
}

constexpr Codec groupwise_codec(std::string_view name) {
  return {.name = name,
          .bytes = groupwise_bytes,
          .locate = locate_groupwise,
          .dequantize_reference = dequantize_groupwise_reference};
}

}  // namespace

const Codec codecs::kFp8 = groupwise_codec("fp8");
const Codec codecs::kMxfp4 = groupwise_codec("mxfp4");
const Codec codecs::kNvfp4 = groupwise_codec("nvfp4");
const Codec codecs::kInt4 = groupwise_codec("int4");
const Codec codecs::kGroupwiseInt8 = groupwise_codec("groupwise_int8");

CodeType code_type(const Codec& codec) {
  if (&codec == &codecs::kFp8) return CodeType::kE4m3;
  if (&codec == &codecs::kInt4) return CodeType::kUint4;
  return &codec == &codecs::kGroupwiseInt8 ? CodeType::kUint8 : CodeType::kE2m1;
}

std::vector<float> code_values(CodeType type) {
  if (type == CodeType::kE2m1) return {0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0F, -0.5, -1, -1.5, -2, -3, -4, -6};
  std::vector<float> values(size_t{1} << bits_of(type));
  std::iota(values.begin(), values.end(), 0.0F);
  if (type == CodeType::kE4m3) {
    for (float& value : values)
      value = c10::Float8_e4m3fn(static_cast<uint8_t>(value), c10::Float8_e4m3fn::from_bits());
  }
  return values;
}

GroupwiseViews GroupwiseViews::of(const WeightFormat& format, const Tensor& bytes) {
  GroupwiseViews views;
  int64_t offset = 0;
  for (const GroupwiseSection& section : groupwise_sections(format)) {
    if (!section.is_present) continue;
    const Tensor values = bytes.narrow(0, offset, section.bytes()).view(section.dtype);
    views.*section.view = section.columns ? values.view({section.rows, *section.columns}) : values;
    offset += round_up(section.bytes(), kWeightAlignment);
  }
  return views;
}

Tensor GroupwiseViews::float_scales() const {
  return scale_levels.defined() ? look_up(scale_levels, scales) : scales.to(at::kFloat);
}

Tensor GroupwiseViews::dequantize(const WeightFormat& format) const {
  return unpack_on_host(groupwise_matrix(format, scales.scalar_type(),
                                         {codes.data_ptr(), scales.data_ptr(), data_or_null(scale_levels),
                                          data_or_null(zero_points), data_or_null(column_groups)}));
}

}  // namespace peftrun
