#pragma once

#include <cstdint>

#include "kernels/api/backend.hpp"
#include "kernels/code_books.hpp"

namespace peftrun::kernels {

// What a code stands for: an unsigned integer, or one of the Open Compute Project's small floats. E4M3's two
// NaN codes read as -480 and 480.
enum class CodeType { kUint4, kUint8, kE2m1, kE4m3 };

constexpr int bits_of(CodeType type) { return type == CodeType::kUint4 || type == CodeType::kE2m1 ? 4 : 8; }
constexpr bool is_integer(CodeType type) { return type == CodeType::kUint4 || type == CodeType::kUint8; }

// How a matrix's weights follow from its bytes. Each product is rounded to float32.
enum class Encoding {
  // `codes` are the weights, of `stored_type`.
  kDense,
  // Over the flat matrix, weight[i] = level[code[i]] * scale[i / 64]. The first of two codes is the high
  // nibble, and `scales` are floats. With `scale_codes`, the scales are themselves quantized:
  // scale[b] = scale_levels[scale_codes[b]] * scales[b / 256] + *scale_offset.
  kFourBit,
  // weight[r, c] = code[r, c] * (scales[r] * (1 / 127)), with int8 codes and float scales.
  kInt8,
  // weight[r, c] = (value(code[r, c]) - zero_point[g]) * scale[g]. A row of codes starts on a byte, and the
  // first of two is the low nibble. The groups form a grid of [ceil(rows / group_rows), groups_per_row()], in
  // which g is [r / group_rows, c / group_width], or [r / group_rows, column_groups[c]]. `scales` is that
  // grid: of `stored_type`, or bytes that index `scale_levels`.
  kGroupwise,
};

// A matrix as it is stored, or the first of several like ones. A kernel reads it as
// weight[r, c] * (factor * row_scales[r]), rounded once to the call's type.
struct PackedMatrix {
  Encoding encoding = Encoding::kDense;
  Type stored_type = Type::kFloat32;
  int64_t rows = 0;  // Both are below 2^31.
  int64_t columns = 0;
  const void* codes = nullptr;
  const void* scales = nullptr;
  const float* scale_levels = nullptr;  // [256], or null

  CodeBook book = CodeBook::kNf4;
  const uint8_t* scale_codes = nullptr;  // [ceil(rows * columns / 64)], or null
  const float* scale_offset = nullptr;   // [1]

  CodeType code_type = CodeType::kUint4;
  int zero_point = 0;                      // From 0 to 255.
  const uint8_t* zero_points = nullptr;    // The grid, or null if all are `zero_point`. Floats have none.
  const int32_t* column_groups = nullptr;  // [columns], or null
  int64_t group_rows = 1;                  // Both are from 1 to below 2^31.
  int64_t group_width = 1;

  // From each array above to the next expert's. It keeps their elements' alignment.
  int64_t expert_bytes = 0;

  float factor = 1;
  const float* row_scales = nullptr;  // [experts, rows], or null for ones

  constexpr int64_t row_bytes() const { return (columns * bits_of(code_type) + 7) / 8; }
  constexpr int64_t groups_per_row() const { return (columns + group_width - 1) / group_width; }
};

// Dequantizes some matrices, each to a place of its own.
struct Unpack {
  static constexpr int kMostPieces = 8;

  struct Piece {
    PackedMatrix matrix;
    void* weights = nullptr;  // [rows, columns], with rows `stride` apart
    int64_t stride = 0;
  };

  Type type;
  Piece pieces[kMostPieces];
  int count = 0;
};

}  // namespace peftrun::kernels
