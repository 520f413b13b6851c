#include "quant/importers/groupwise_source.hpp"

#include <ATen/ops/arange.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <memory>
#include <numeric>

#include "core/strings.hpp"
#include "core/units.hpp"

namespace peftrun {
namespace {

// ModelOpt's grid is [rows, 1, columns, 1].
std::optional<std::vector<int64_t>> as_grid(const std::vector<int64_t>& shape) {
  if (shape.size() < 2) return std::vector<int64_t>{shape.empty() ? 1 : shape[0], 1};
  if (shape.size() == 4 && shape[1] == 1 && shape[3] == 1) return std::vector{shape[0], shape[2]};
  return std::nullopt;
}

// The size of `count` groups along an axis, or 0. The last of a declared size may be cut short.
int64_t fit_groups(int64_t length, int64_t count, std::span<const Scheme> schemes,
                   int64_t GroupLayout::* axis) {
  for (const Scheme& scheme : schemes) {
    if (ceil_div(length, scheme.groups.*axis) == count) return std::min(length, scheme.groups.*axis);
  }
  return count > 0 && length % count == 0 ? length / count : 0;
}

Tensor table_of_scales(const GroupwiseSource& source) {
  std::vector<float> levels = code_values(kernels::CodeType::kE4m3);
  for (int code = 0; code < 256; ++code) {
    const float power = code == 255 ? std::numeric_limits<float>::quiet_NaN() : std::ldexp(1.0F, code - 127);
    levels[code] = source.has_e4m3_scales ? levels[code] * source.scale_factor / source.scale_divisor : power;
  }
  return upload(levels, at::kCPU);
}

InputError not_finite(const GroupwiseSource& source, std::string_view where) {
  return InputError("{} has NaN or infinity in its {}; download the model again", source.origin, where);
}

// All but the codes.
GroupwiseViews read_groups(const GroupwiseSource& source) {
  const int64_t grid_rows = source.grid_shape().front();
  GroupwiseViews views{.scales = source.scales(0, grid_rows).contiguous()};
  if (source.format.groups.scale_dtype == at::kByte) views.scale_levels = table_of_scales(source);
  if (source.zero_points) views.zero_points = source.zero_points(0, grid_rows).contiguous();
  if (source.column_groups) views.column_groups = source.column_groups->read();
  if (!is_finite(views.float_scales())) throw not_finite(source, "scales");
  return views;
}

Tensor read_codes(const GroupwiseSource& source, int64_t first, int64_t count) {
  constexpr int kE4m3Nan = 0x7F;
  Tensor codes = source.codes(first, count).contiguous();
  if (source.format.codec == &codecs::kFp8 && codes.bitwise_and(kE4m3Nan).max().item<int>() == kE4m3Nan)
    throw not_finite(source, "codes");
  return codes;
}

}  // namespace

int64_t rows_per_read(const WeightFormat& format) { return ceil_div(8 * kMiB, format.columns); }

RowReader row_reader(const StoredTensor& tensor) {
  return [tensor](int64_t first, int64_t count) { return tensor.read_rows(first, count); };
}

GroupwiseSource GroupwiseSource::of(const Companions& parts, const WeightFormat& format, StoredTensor scales,
                                    std::span<const Scheme> schemes) {
  const auto misfit = [&, shape = scales.shape] {
    return parts.error(
        fmt::format("of [{}, {}] weights has a '{}' of {} {}, which is no grid of scales for it", format.rows,
                    format.columns, scales.name, scales.type_name, format_shape(shape)));
  };
  if (const auto grid = as_grid(scales.shape); grid && scales.strides.empty()) scales.shape = *grid;
  if (scales.shape.size() != 2 ||
      !is_one_of(scales.type_name, {"F32", "BF16", "F16", "F8_E4M3", "F8_E8M0", "U8"}))
    throw misfit();
  GroupwiseSource source{
      .origin = fmt::format("{}: tensor '{}'", parts.weight.file->path().string(), parts.weight.name),
      .format = format,
      .scales = row_reader(scales),
      .has_e4m3_scales = scales.type_name == "F8_E4M3"};
  source.format.groups = {fit_groups(format.rows, scales.shape[0], schemes, &GroupLayout::rows),
                          fit_groups(format.columns, scales.shape[1], schemes, &GroupLayout::columns),
                          *scales.dtype};
  if (source.format.groups.rows == 0 || source.format.groups.columns == 0) throw misfit();
  return source;
}

GroupwiseSource GroupwiseSource::of(const Companions& parts, const Codec& codec, const StoredTensor& codes,
                                    int64_t columns, StoredTensor scales, std::span<const Scheme> schemes) {
  GroupwiseSource source =
      of(parts, {.codec = &codec, .rows = codes.shape[0], .columns = columns}, std::move(scales), schemes);
  // Words may end in padding.
  source.codes = [codes, row_bytes = ceil_div(columns * bits_of(code_type(codec)), 8)](int64_t first,
                                                                                       int64_t count) {
    return codes.read_rows(first, count).view(-1).view(at::kByte).view({count, -1}).narrow(1, 0, row_bytes);
  };
  return source;
}

std::vector<int64_t> GroupwiseSource::grid_shape() const {
  return {ceil_div(format.rows, format.groups.rows), ceil_div(format.columns, format.groups.columns)};
}

void GroupwiseSource::set_zero_points(RowReader read) {
  zero_points = std::move(read);
  format.groups.has_zero_points = true;
}

void GroupwiseSource::take_column_groups(const Companions& parts, const std::string& name) {
  const StoredTensor stored = parts.take(name, "I32", {format.columns});
  const Tensor groups = stored.read();
  // compressed-tensors fills one that it does not use with -1.
  if (groups.equal(at::arange(format.columns, at::kInt).div(format.groups.columns, "floor")) ||
      groups.eq(-1).all().item<bool>())
    return;
  const int64_t count = grid_shape().back();
  if (groups.min().item<int>() < 0 || groups.max().item<int>() >= count)
    throw parts.error(fmt::format("has a '{}' that names a group beyond its {}", name, count));
  column_groups = stored;
  format.groups.has_column_groups = true;
}

GroupwiseSource GroupwiseSource::rows(int64_t first, int64_t count) const {
  const int64_t whole = format.groups.rows;
  const bool is_in_one_group = first / whole == (first + count - 1) / whole;
  const int64_t part = is_in_one_group ? count : std::gcd(first, whole);
  const auto regrouped = [=](const RowReader& read) -> RowReader {
    return [=](int64_t from, int64_t length) {
      const int64_t start = first + from * part;
      const int64_t last = start + (length - 1) * part;
      const Tensor groups =
          at::arange(start, last + 1, part, at::kLong).div(whole, "floor").sub(start / whole);
      return read(start / whole, last / whole - start / whole + 1).index_select(0, groups);
    };
  };
  GroupwiseSource some = *this;
  some.format.rows = count;
  some.format.groups.rows = part;
  some.codes = [read = codes, first](int64_t from, int64_t length) { return read(first + from, length); };
  some.scales = regrouped(scales);
  if (zero_points) some.zero_points = regrouped(zero_points);
  return some;
}

std::vector<StoredQuantized> GroupwiseSource::split(const Companions& parts, int64_t count) const {
  if (format.rows % count != 0)
    throw parts.error(fmt::format("has {} rows, which are not those of {} layers", format.rows, count));
  const int64_t length = format.rows / count;
  std::vector<StoredQuantized> runs;
  runs.reserve(count);
  for (int64_t i = 0; i < count; ++i) runs.push_back(rows(i * length, length).finish());
  return runs;
}

StoredQuantized GroupwiseSource::finish() const {
  // The weight is copied wherever the model is, so its copies share this.
  const auto source = std::make_shared<const GroupwiseSource>(*this);
  const auto read_into = [source](const Tensor& bytes) {
    const WeightFormat& layout = source->format;
    const GroupwiseViews from = read_groups(*source);
    const GroupwiseViews to = GroupwiseViews::of(layout, bytes);
    for (const auto part : {&GroupwiseViews::scales, &GroupwiseViews::scale_levels,
                            &GroupwiseViews::zero_points, &GroupwiseViews::column_groups}) {
      if ((to.*part).defined()) (to.*part).copy_(from.*part);
    }
    for (int64_t first = 0; first < layout.rows; first += rows_per_read(layout)) {
      const int64_t count = std::min(rows_per_read(layout), layout.rows - first);
      to.codes.narrow(0, first, count).copy_(read_codes(*source, first, count));
    }
  };
  const auto read_rows = [source](int64_t first, int64_t count) {
    const GroupwiseSource some = source->rows(first, count);
    GroupwiseViews views = read_groups(some);
    views.codes = read_codes(some, 0, count);
    return views.dequantize(some.format);
  };
  return {format, read_into, {origin, {format.rows, format.columns}, at::kFloat, read_rows}};
}

}  // namespace peftrun
