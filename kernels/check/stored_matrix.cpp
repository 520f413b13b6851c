#include "kernels/check/stored_matrix.hpp"

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

#include "kernels/check/references.hpp"

namespace peftrun::kernels::check {
namespace {

// A sign, a biased exponent and a fraction.
double small_float(int code, int exponent_bits, int fraction_bits) {
  const int steps = 1 << fraction_bits;
  const int exponent = code / steps % (1 << exponent_bits);
  const int bias = (1 << (exponent_bits - 1)) - 1;
  const double significand = (exponent == 0 ? 0 : 1) + static_cast<double>(code % steps) / steps;
  const double magnitude = std::ldexp(significand, std::max(exponent, 1) - bias);
  return code >> (exponent_bits + fraction_bits) == 0 ? magnitude : -magnitude;
}

Type stored_type_of(const Case& c) {
  if (c.has("bfloat16")) return Type::kBFloat16;
  if (c.has("float16")) return Type::kFloat16;
  return c.has("dense") && !c.has("float32") ? c.type : Type::kFloat32;
}

// One of a matrix's arrays.
struct Section {
  const Array* array = nullptr;
  int64_t expert_stride = 0;

  double at(int64_t expert, int64_t index) const { return (*array)[expert * expert_stride + index]; }
  int64_t integer_at(int64_t expert, int64_t index) const { return static_cast<int64_t>(at(expert, index)); }
  template <class T = void>
  const T* data() const {
    return array == nullptr ? nullptr : array->data<T>();
  }
};

// Each encoding's function makes the arrays, and then follows the contract to each weight.
class MatrixMaker {
 public:
  MatrixMaker(const Case& c, Trial& trial, int64_t rows, int64_t columns, int64_t experts)
      : case_(c), trial_(trial), experts_(experts), matrix_{.rows = rows, .columns = columns} {}

  StoredMatrix make() {
    if (case_.has("dense")) return dense();
    if (case_.has("nf4") || case_.has("fp4")) return four_bit();
    return case_.has("int8") && !case_.has("uint8") ? int8() : groupwise();
  }

 private:
  static constexpr int64_t kLevels = 256;

  // The experts lie as far apart as the largest array needs. Only ragged sizes spoil their alignment.
  void space_experts(int64_t largest_bytes) {
    if (experts_ > 1)
      matrix_.expert_bytes = divide_up(largest_bytes, 256) * 256 + (matrix_.columns % 2 == 0 ? 0 : 4);
  }

  // Integers below `size`, or floats with that spread.
  Section section(std::string name, int64_t count, Format format, double size) {
    const int64_t stride = matrix_.expert_bytes / static_cast<int64_t>(size_of(format));
    const bool is_float = format != Format::kByte && format != Format::kInt32;
    std::vector<double> values((experts_ - 1) * stride + count);
    for (int64_t expert = 0; expert < experts_; ++expert) {
      std::vector<double> own = is_float ? trial_.random(count, size) : std::vector<double>(count);
      for (int64_t i = 0; i < count; ++i)
        values[expert * stride + i] = is_float ? own[i] : std::floor(size * trial_.uniform());
    }
    return {&trial_.array(std::move(name), values, format), stride};
  }
  Section bytes(std::string name, int64_t count) {
    return section(std::move(name), count, Format::kByte, 256);
  }
  Section floats(std::string name, int64_t count, double spread) {
    return section(std::move(name), count, Format::kFloat32, spread);
  }

  template <class Weight>
  StoredMatrix finish(const Weight& weight) {
    const Array* row_scales = nullptr;
    if (case_.has("scaled")) {
      row_scales = &trial_.array("row_scales", trial_.random(experts_ * matrix_.rows), Format::kFloat32);
      matrix_.row_scales = row_scales->data<float>();
    }
    if (case_.has("scaled") || case_.has("factor")) matrix_.factor = 0.7F;
    StoredMatrix stored{matrix_};
    stored.weights.reserve(experts_ * matrix_.rows * matrix_.columns);
    for (int64_t i = 0; i < experts_ * matrix_.rows; ++i) {
      const double scale = to_float32(matrix_.factor * (row_scales == nullptr ? 1 : (*row_scales)[i]));
      for (int64_t column = 0; column < matrix_.columns; ++column) {
        const double value = to_float32(weight(i / matrix_.rows, i % matrix_.rows, column));
        stored.weights.push_back(round_to(format_of(case_.type), to_float32(value * scale)));
      }
    }
    return stored;
  }

  StoredMatrix dense() {
    matrix_.stored_type = stored_type_of(case_);
    const Format format = format_of(matrix_.stored_type);
    const int64_t count = matrix_.rows * matrix_.columns;
    space_experts(count * static_cast<int64_t>(size_of(format)));
    const Section codes = section("codes", count, format, 0.1);
    matrix_.codes = codes.data();
    return finish([&](int64_t expert, int64_t row, int64_t column) {
      return codes.at(expert, row * matrix_.columns + column);
    });
  }

  StoredMatrix four_bit() {
    const bool nested = case_.has("nested");
    const int64_t count = matrix_.rows * matrix_.columns;
    const int64_t blocks = divide_up(count, kCodeBlock);
    space_experts(std::max(divide_up(count, 2), 4 * kLevels));
    const Section codes = bytes("codes", divide_up(count, 2));
    const Section scales = floats("scales", nested ? divide_up(blocks, kScaleBlock) : blocks, 0.1);
    const Section scale_codes = nested ? bytes("scale_codes", blocks) : Section();
    const Section levels = nested ? floats("scale_levels", kLevels, 1) : Section();
    const Section offset = nested ? floats("scale_offset", 1, 0.1) : Section();
    matrix_.encoding = Encoding::kFourBit;
    matrix_.book = case_.has("fp4") ? CodeBook::kFp4 : CodeBook::kNf4;
    matrix_.codes = codes.data();
    matrix_.scales = scales.data();
    matrix_.scale_codes = scale_codes.data<uint8_t>();
    matrix_.scale_levels = levels.data<float>();
    matrix_.scale_offset = offset.data<float>();
    return finish([&](int64_t expert, int64_t row, int64_t column) {
      const int64_t i = row * matrix_.columns + column;
      const int64_t block = i / kCodeBlock;
      double scale = scales.at(expert, nested ? block / kScaleBlock : block);
      if (nested) {
        const double level = levels.at(expert, scale_codes.integer_at(expert, block));
        scale = to_float32(to_float32(level * scale) + offset.at(expert, 0));
      }
      const int64_t byte = codes.integer_at(expert, i / 2);
      return table_of(matrix_.book).levels[i % 2 == 0 ? byte / 16 : byte % 16] * scale;
    });
  }

  StoredMatrix int8() {
    space_experts(matrix_.rows * std::max<int64_t>(matrix_.columns, 4));
    const Section codes = bytes("codes", matrix_.rows * matrix_.columns);
    const Section scales = floats("scales", matrix_.rows, 1);
    matrix_.encoding = Encoding::kInt8;
    matrix_.codes = codes.data();
    matrix_.scales = scales.data();
    return finish([&](int64_t expert, int64_t row, int64_t column) {
      const double byte = codes.at(expert, row * matrix_.columns + column);
      return (byte < 128 ? byte : byte - 256) * to_float32(scales.at(expert, row) * to_float32(1.0 / 127));
    });
  }

  void choose_groups() {
    matrix_.encoding = Encoding::kGroupwise;
    matrix_.stored_type = stored_type_of(case_);
    matrix_.code_type = case_.has("uint4") ? CodeType::kUint4 : CodeType::kUint8;
    if (case_.has("e4m3")) matrix_.code_type = CodeType::kE4m3;
    if (case_.has("e2m1")) matrix_.code_type = CodeType::kE2m1;
    matrix_.zero_point = is_integer(matrix_.code_type) ? 127 : 0;
    matrix_.group_rows = case_.has("blocks") ? 3 : 1;
    matrix_.group_width = case_.has("narrow groups") ? 16 : case_.has("wide groups") ? 128 : 32;
    if (case_.has("odd groups")) matrix_.group_width = 5;
    if (case_.has("whole rows")) matrix_.group_width = matrix_.columns + 1;
  }

  StoredMatrix groupwise() {
    choose_groups();
    const int bits = bits_of(matrix_.code_type);
    const int64_t groups = matrix_.groups_per_row();
    const int64_t grid = divide_up(matrix_.rows, matrix_.group_rows) * groups;
    space_experts(std::max({matrix_.rows * matrix_.row_bytes(), 4 * grid, 4 * matrix_.columns, 4 * kLevels}));
    const Section codes = bytes("codes", matrix_.rows * matrix_.row_bytes());
    const Section levels = case_.has("levels") ? floats("scale_levels", kLevels, 0.1) : Section();
    const Section scales = case_.has("levels")
                               ? bytes("scales", grid)
                               : section("scales", grid, format_of(matrix_.stored_type), 0.01);
    const Section zero_points = case_.has("zero points") ? bytes("zero_points", grid) : Section();
    const Section shuffled = case_.has("shuffled") ? section("column_groups", matrix_.columns, Format::kInt32,
                                                             static_cast<double>(groups))
                                                   : Section();
    matrix_.codes = codes.data();
    matrix_.scales = scales.data();
    matrix_.scale_levels = levels.data<float>();
    matrix_.zero_points = zero_points.data<uint8_t>();
    matrix_.column_groups = shuffled.data<int32_t>();
    return finish([&](int64_t expert, int64_t row, int64_t column) {
      const int64_t group =
          row / matrix_.group_rows * groups +
          (shuffled.array != nullptr ? shuffled.integer_at(expert, column) : column / matrix_.group_width);
      const auto byte = static_cast<int>(codes.at(expert, row * matrix_.row_bytes() + column * bits / 8));
      const int code = bits == 8 ? byte : column % 2 == 0 ? byte % 16 : byte / 16;
      double value =
          code - (zero_points.array != nullptr ? zero_points.at(expert, group) : matrix_.zero_point);
      if (!is_integer(matrix_.code_type))
        value = bits == 8 ? small_float(code, 4, 3) : small_float(code, 2, 1);
      return value * (levels.array != nullptr ? levels.at(expert, scales.integer_at(expert, group))
                                              : scales.at(expert, group));
    });
  }

  Case case_;
  Trial& trial_;
  int64_t experts_;
  PackedMatrix matrix_;
};

}  // namespace

StoredMatrix StoredMatrix::make(const Case& c, Trial& trial, int64_t rows, int64_t columns, int64_t experts) {
  return MatrixMaker(c, trial, rows, columns, experts).make();
}

}  // namespace peftrun::kernels::check
