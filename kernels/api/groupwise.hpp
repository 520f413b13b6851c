#pragma once

#include <cstdint>

#include "kernels/api/packed_matrix.hpp"

namespace peftrun::kernels {

// weight[r, c] = (value(code[r, c]) - zero_point[g]) * scale[g], the product rounded to float32. The groups
// form a grid of [ceil(rows / group_rows), ceil(width / group_width)], in which g is
// [r / group_rows, c / group_width], or [r / group_rows, column_groups[c]]. Both sizes are below 2^31.
struct DequantizeGroupwise {
  Type type;
  CodeType code_type;
  const uint8_t* codes;  // [rows, ceil(width * bits / 8)]; the first of two weights is the low nibble.
  Type scale_type;
  const void* scales;            // The grid: of scale_type, or bytes that index scale_levels.
  const float* scale_levels;     // [256], or null
  const uint8_t* zero_points;    // The grid, or null if all are `zero_point`. Floats have none.
  int zero_point;                // From 0 to 255.
  const int32_t* column_groups;  // [width], or null
  int64_t group_rows;            // At least 1,
  int64_t group_width;           // as is this.
  int64_t rows;
  int64_t width;
  void* weights;  // [rows, width]

  constexpr int64_t row_bytes() const { return (width * bits_of(code_type) + 7) / 8; }
  constexpr int64_t groups_per_row() const { return (width + group_width - 1) / group_width; }
};

}  // namespace peftrun::kernels
