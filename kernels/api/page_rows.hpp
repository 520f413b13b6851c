#pragma once

#include <cstdint>

#include "kernels/api/cached_attention.hpp"

namespace peftrun::kernels {

// Copies some tokens' rows out of the pages of one sequence, which do not wrap around.
struct GatherPageRows {
  Type type;
  void* const* pages;  // Each is aligned to 16 bytes, and has [planes, kPageTokens, width] at `offset`.
  int64_t offset;
  int64_t planes;
  const int64_t* positions;  // [count]
  int64_t count;
  int64_t width;
  void* y;  // [planes, count, width]

  // Where a row of y comes from.
  constexpr const void* page_of(int64_t row) const { return pages[positions[row % count] / kPageTokens]; }
  constexpr int64_t start_of(int64_t row) const {
    return offset + (row / count * kPageTokens + positions[row % count] % kPageTokens) * width;
  }
};

}  // namespace peftrun::kernels
