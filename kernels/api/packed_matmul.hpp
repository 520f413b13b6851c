#pragma once

#include <cstdint>

#include "kernels/api/packed_matrix.hpp"

// Matmuls that read their weights as they are stored, for one layer or for all experts at once. The experts'
// offsets stay on the device, so the host never waits for a router.
namespace peftrun::kernels {

// Expert e has the rows from offsets[e] to offsets[e + 1], which may be none.
struct ExpertRows {
  int64_t rows = 0;  // Of all experts.
  int64_t experts = 1;
  const int32_t* offsets = nullptr;  // [experts + 1], from 0 to `rows`. It may be null for one expert.
};

// Activations, of the call's type. Row r starts at element stride * (indices ? indices[r] : r).
struct Rows {
  const void* data = nullptr;
  int64_t stride = 0;
  const int64_t* indices = nullptr;
};

// Each range of y's columns is a sum of terms, left Wᵀ, or with `transposed` left W, plus a bias. So one call
// is q, k and v with their adapters, or the gradient of their input. An expert with no row is not read.
struct PackedMatmul {
  static constexpr int kMostRanges = 4;
  static constexpr int kMostTerms = 8;
  // Up to so many rows of one layer, a GPU reads each weight once, which beats dequantizing for cuBLAS.
  static constexpr int64_t kFewRows = 32;

  struct Term {
    Rows left;  // As wide as W has columns, or with `transposed` rows.
    PackedMatrix weights;
  };
  // It has at least one term, and all of them are equally wide. The ranges lie side by side, in order.
  struct Range {
    int end_term = 0;            // Its terms follow those of the range before, and end here.
    const void* bias = nullptr;  // [width] of `bias_type`, or null
    Type bias_type = Type::kFloat32;
    int64_t bias_expert_bytes = 0;  // To the next expert's bias.
  };

  Type type;
  ExpertRows groups;
  bool transposed = false;
  Term terms[kMostTerms];
  Range ranges[kMostRanges];
  int range_count = 0;
  void* y = nullptr;  // [rows, the ranges' widths], with rows `y_stride` apart
  int64_t y_stride = 0;
};

// The gradients of low-rank factors. Over each expert's rows, total[i, j] += factor * row_scales[i] *
// sum of left[r, i] * right[r, j]. One side is usually thin. No two totals of a call overlap, and those of an
// expert with no row are not touched.
struct AddOuterProducts {
  static constexpr int kMostTotals = 8;

  struct Total {
    Rows left;   // [rows, height]
    Rows right;  // [rows, width]
    int64_t height = 0;
    int64_t width = 0;
    float* values = nullptr;    // [height, width]
    int64_t expert_stride = 0;  // To the next expert's values.
    float factor = 1;
    const float* row_scales = nullptr;  // [experts, height], or null for ones
  };

  Type type;
  ExpertRows groups;
  Total totals[kMostTotals];
  int count = 0;
};

// dots[p, c] is the sum of left[r, c] * right[r, c] over part p of the rows, for DoRA's magnitudes. A part is
// an expert's rows, or without offsets kPartRows of them, which the caller adds up.
struct ColumnDots {
  static constexpr int64_t kPartRows = 256;

  Type type;
  ExpertRows groups;
  Rows left;  // Neither has indices.
  Rows right;
  int64_t width = 0;
  float* dots = nullptr;  // [parts(), width]

  constexpr int64_t parts() const {
    return groups.offsets != nullptr ? groups.experts : (groups.rows + kPartRows - 1) / kPartRows;
  }
};

}  // namespace peftrun::kernels
