#pragma once

#include <cstdint>
#include <limits>

namespace peftrun::kernels {

constexpr int64_t kCodeBlock = 64;    // Weights that share a scale.
constexpr int64_t kScaleBlock = 256;  // Scales that share a second-level scale.

enum class CodeBook { kNf4, kFp4 };

struct CodeTable {
  float levels[16];       // By code.
  uint8_t ascending[16];  // The codes, in the order of their levels.
  float midpoints[15]{};  // Between neighbours in that order.
};

constexpr CodeTable with_midpoints(CodeTable table) {
  for (int i = 0; i < 15; ++i) {
    const float midpoint = (table.levels[table.ascending[i]] + table.levels[table.ascending[i + 1]]) / 2;
    // FP4 has two zeros, and a weight of zero takes the positive one.
    table.midpoints[i] = midpoint == 0 ? -std::numeric_limits<float>::min() : midpoint;
  }
  return table;
}

// 4-bit NormalFloat (Dettmers et al., arXiv 2305.14314).
inline constexpr CodeTable kNf4Table =
    with_midpoints({{-1.0F, -0.696192801F, -0.525073051F, -0.394917488F, -0.284441382F, -0.18477343F,
                     -0.0910500363F, 0.0F, 0.0795802996F, 0.160930201F, 0.246112302F, 0.337915242F,
                     0.440709829F, 0.562617004F, 0.722956836F, 1.0F},
                    {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}});

// bitsandbytes' 4-bit float, whose highest bit is the sign.
inline constexpr CodeTable kFp4Table =
    with_midpoints({{0.0F, 1.0F / 192, 2.0F / 3, 1.0F, 1.0F / 3, 1.0F / 2, 1.0F / 6, 1.0F / 4,  //
                     -0.0F, -1.0F / 192, -2.0F / 3, -1.0F, -1.0F / 3, -1.0F / 2, -1.0F / 6, -1.0F / 4},
                    {11, 10, 13, 12, 15, 14, 9, 8, 0, 1, 6, 7, 4, 5, 2, 3}});

constexpr const CodeTable& table_of(CodeBook book) { return book == CodeBook::kNf4 ? kNf4Table : kFp4Table; }

}  // namespace peftrun::kernels
