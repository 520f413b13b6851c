#pragma once

#include <cstdint>

#include "kernels/api/backend.hpp"

namespace peftrun::kernels {

// Keeps the norm of a row of zeros above zero. Rounding can also make the expanded square negative.
constexpr float kSmallestDoraSquare = 1e-24F;
// A magnitude's gradient is divided by its scale. This changes no scale that outputs could tell from zero.
constexpr float kLeastDoraScale = 1e-20F;

// For each row o of each expert's weight:
//   norm = sqrt(max(base_squares[o] + sum over r of paired[r, o] * b[o, r], kSmallestDoraSquare))
//   scale = magnitude[o] / norm + kLeastDoraScale
struct DoraScales {
  Type type;
  const void* paired;  // [experts, rank, width]
  const float* b;      // [width, rank] for each expert, `b_stride` apart
  int64_t b_stride;
  const float* magnitudes;  // [width], likewise
  int64_t magnitude_stride;
  const float* base_squares;  // [experts, width], as are the results.
  int64_t experts;
  int64_t rank;
  int64_t width;
  float* norms;
  float* scales;
  float* scaled_norms;  // scale * norm
};

}  // namespace peftrun::kernels
