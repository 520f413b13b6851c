#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/api/groupwise.hpp"
#include "kernels/api/quantized.hpp"
#include "kernels/check/references.hpp"

namespace peftrun::kernels::check {
namespace {

CodeBook book_of(const Case& c) { return c.has("fp4") ? CodeBook::kFp4 : CodeBook::kNf4; }

// Blocks of different magnitudes. With "special", these kinds take turns with an ordinary one: zeros, values
// on and just above the midpoints, one NaN, one infinity.
std::vector<double> weights_to_quantize(const Case& c, Trial& trial) {
  std::vector<double> weights = trial.random(c.rows * c.width);
  for (size_t i = 0; i < weights.size(); ++i) {
    const size_t block = i / kCodeBlock;
    const size_t place = i % kCodeBlock;
    weights[i] = std::ldexp(weights[i], -static_cast<int>(block % 9));
    const size_t kind = c.has("special") ? block % 5 : 4;
    if (kind == 0) weights[i] = 0;
    if (kind == 1) {
      const float midpoint = table_of(book_of(c)).midpoints[place % 15];
      weights[i] = place == 0 ? -1 : place < 32 ? midpoint : std::nextafter(midpoint, 1.0F);
    }
    if (kind == 2 && place == block % kCodeBlock) weights[i] = std::numeric_limits<double>::quiet_NaN();
    if (kind == 3 && place == block % kCodeBlock) weights[i] = -std::numeric_limits<double>::infinity();
  }
  return weights;
}

int code_of(double weight, double scale, const CodeTable& table) {
  if (scale == 0) return 0;
  const double normalized = to_float32(weight * to_float32(1 / scale));
  int below = 0;
  while (below < 15 && table.midpoints[below] < normalized) ++below;
  return table.ascending[below];
}

std::vector<double> random_bytes(int64_t count, Trial& trial) {
  std::vector<double> bytes(count);
  for (double& byte : bytes) byte = std::floor(256 * trial.uniform());
  return bytes;
}

CodeType code_type_of(const Case& c) {
  if (c.has("e4m3")) return CodeType::kE4m3;
  if (c.has("e2m1")) return CodeType::kE2m1;
  return c.has("uint4") ? CodeType::kUint4 : CodeType::kUint8;
}

// A sign, a biased exponent and a fraction.
double small_float(int code, int exponent_bits, int fraction_bits) {
  const int steps = 1 << fraction_bits;
  const int exponent = code / steps % (1 << exponent_bits);
  const int bias = (1 << (exponent_bits - 1)) - 1;
  const double significand = (exponent == 0 ? 0 : 1) + static_cast<double>(code % steps) / steps;
  const double magnitude = std::ldexp(significand, std::max(exponent, 1) - bias);
  return code >> (exponent_bits + fraction_bits) == 0 ? magnitude : -magnitude;
}

}  // namespace

void quantize_4bit(const Backend& backend, const Case& c, Trial& trial) {
  const int64_t count = c.rows * c.width;
  const Array& weights = trial.array("weights", weights_to_quantize(c, trial));
  Array& codes = trial.output("codes", divide_up(count, 2), Format::kByte);
  Array& scales = trial.output("scales", divide_up(count, kCodeBlock), Format::kFloat32);
  backend.run(
      Quantize4Bit{c.type, weights.data(), count, codes.data<uint8_t>(), scales.data<float>(), book_of(c)});

  for (int64_t first = 0; first < count; first += kCodeBlock) {
    const int64_t end = std::min(first + kCodeBlock, count);
    double scale = 0;
    bool finite = true;
    for (int64_t i = first; i < end; ++i) {
      scale = std::max(scale, std::abs(weights[i]));
      finite = finite && std::isfinite(weights[i]);
    }
    scales.expect(first / kCodeBlock,
                  {scale, 0, finite ? Expected::Rule::kNear : Expected::Rule::kNotFinite});
    for (int64_t i = first; i < end; i += 2) {
      const double byte = 16 * code_of(weights[i], scale, table_of(book_of(c))) +
                          (i + 1 < end ? code_of(weights[i + 1], scale, table_of(book_of(c))) : 0);
      codes.expect(i / 2, {byte, 0, finite ? Expected::Rule::kNear : Expected::Rule::kAnything});
    }
  }
}

void dequantize_4bit(const Backend& backend, const Case& c, Trial& trial) {
  const bool nested = c.has("nested");
  const int64_t count = c.rows * c.width;
  const int64_t blocks = divide_up(count, kCodeBlock);
  const Array& codes = trial.array("codes", random_bytes(divide_up(count, 2), trial), Format::kByte);
  const Array& scales = trial.array(
      "scales", trial.random(nested ? divide_up(blocks, kScaleBlock) : blocks, 0.1), Format::kFloat32);
  const Array& scale_codes = trial.array("scale_codes", random_bytes(blocks, trial), Format::kByte);
  const Array& scale_levels = trial.array("scale_levels", trial.random(256), Format::kFloat32);
  const Array& scale_offset = trial.array("scale_offset", {0.0625 + trial.uniform() / 64}, Format::kFloat32);
  Array& weights = trial.output("weights", count);
  backend.run(Dequantize4Bit{
      c.type, codes.data<uint8_t>(), scales.data<float>(), nested ? scale_codes.data<uint8_t>() : nullptr,
      nested ? scale_levels.data<float>() : nullptr, nested ? scale_offset.data<float>() : nullptr, count,
      weights.data(), book_of(c)});

  for (int64_t i = 0; i < count; ++i) {
    const int64_t block = i / kCodeBlock;
    double scale = scales[nested ? block / kScaleBlock : block];
    if (nested) {
      const double level = scale_levels[static_cast<int64_t>(scale_codes[block])];
      scale = to_float32(to_float32(level * scale) + scale_offset[0]);
    }
    const auto byte = static_cast<int>(codes[i / 2]);
    weights.expect(i, to_float32(table_of(book_of(c)).levels[i % 2 == 0 ? byte / 16 : byte % 16] * scale));
  }
}

void dequantize_int8(const Backend& backend, const Case& c, Trial& trial) {
  const Array& codes = trial.array("codes", random_bytes(c.rows * c.width, trial), Format::kByte);
  const Array& scales = trial.array("scales", trial.random(c.rows), Format::kFloat32);
  Array& weights = trial.output("weights", c.rows * c.width);
  backend.run(
      DequantizeInt8{c.type, codes.data<int8_t>(), scales.data<float>(), c.rows, c.width, weights.data()});

  for (int64_t i = 0; i < c.rows * c.width; ++i) {
    const double code = codes[i] < 128 ? codes[i] : codes[i] - 256;
    weights.expect(i, to_float32(code * to_float32(scales[i / c.width] * to_float32(1.0 / 127))));
  }
}

void dequantize_groupwise(const Backend& backend, const Case& c, Trial& trial) {
  const CodeType code_type = code_type_of(c);
  const int bits = bits_of(code_type);
  const int64_t group_rows = c.has("blocks") ? 3 : 1;
  int64_t group_width = c.has("levels") ? 16 : 32;
  if (c.has("odd groups")) group_width = 5;
  if (c.has("whole rows")) group_width = c.width + 1;
  const int64_t groups = divide_up(c.width, group_width);
  const int64_t grid = divide_up(c.rows, group_rows) * groups;
  const int64_t row_bytes = divide_up(c.width * bits, 8);
  const Type scale_type = c.has("bfloat16")  ? Type::kBFloat16
                          : c.has("float16") ? Type::kFloat16
                                             : Type::kFloat32;
  const bool has_levels = c.has("levels");
  const bool has_zero_points = c.has("zero points");
  const bool is_shuffled = c.has("shuffled");
  constexpr int kZeroPoint = 127;
  std::vector<double> shuffled(c.width);
  for (double& group : shuffled) group = std::floor(static_cast<double>(groups) * trial.uniform());

  const Array& codes = trial.array("codes", random_bytes(c.rows * row_bytes, trial), Format::kByte);
  const Array& scales = has_levels ? trial.array("scales", random_bytes(grid, trial), Format::kByte)
                                   : trial.array("scales", trial.random(grid, 0.1), format_of(scale_type));
  const Array& levels = trial.array("scale_levels", trial.random(256), Format::kFloat32);
  const Array& zero_points = trial.array("zero_points", random_bytes(grid, trial), Format::kByte);
  const Array& column_groups = trial.array("column_groups", shuffled, Format::kInt32);
  Array& weights = trial.output("weights", c.rows * c.width);
  backend.run(DequantizeGroupwise{c.type, code_type, codes.data<uint8_t>(), scale_type, scales.data(),
                                  has_levels ? levels.data<float>() : nullptr,
                                  has_zero_points ? zero_points.data<uint8_t>() : nullptr, kZeroPoint,
                                  is_shuffled ? column_groups.data<int32_t>() : nullptr, group_rows,
                                  group_width, c.rows, c.width, weights.data()});

  for (int64_t i = 0; i < c.rows * c.width; ++i) {
    const int64_t row = i / c.width;
    const int64_t column = i % c.width;
    const int64_t group = row / group_rows * groups +
                          (is_shuffled ? static_cast<int64_t>(column_groups[column]) : column / group_width);
    const auto byte = static_cast<int>(codes[row * row_bytes + column * bits / 8]);
    const int code = bits == 8 ? byte : column % 2 == 0 ? byte % 16 : byte / 16;
    double value = code - (has_zero_points ? zero_points[group] : kZeroPoint);
    if (!is_integer(code_type)) value = bits == 8 ? small_float(code, 4, 3) : small_float(code, 2, 1);
    weights.expect(
        i, to_float32(value * (has_levels ? levels[static_cast<int64_t>(scales[group])] : scales[group])));
  }
}

}  // namespace peftrun::kernels::check
