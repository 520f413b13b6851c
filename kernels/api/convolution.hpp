#pragma once

#include <cstdint>

#include "kernels/api/backend.hpp"

namespace peftrun::kernels {

constexpr int64_t kConvolutionTaps = 4;  // A shorter filter starts with zeros.

// Causal depthwise convolution: y[t] = silu(bias + the sum over j of weight[j] * x[t - 3 + j]). Rows before
// the start of t's sequence count as zero.
struct Convolve {
  Type type;
  const void* x;              // [rows, width]
  const float* weight;        // [kConvolutionTaps, width]
  const int32_t* boundaries;  // [sequences + 1], from 0 to `rows`.
  int64_t sequences;
  int64_t rows;
  int64_t width;
  void* y;                      // [rows, width]
  const float* bias = nullptr;  // [width], or null
  bool activates = true;        // Otherwise there is no SiLU.
};

// The weight and the bias are frozen.
struct ConvolveBackward {
  Type type;
  const void* y_grad;  // [rows, width]
  const void* x;
  const float* weight;
  const int32_t* boundaries;
  int64_t sequences;
  int64_t rows;
  int64_t width;
  void* x_grad;  // [rows, width]
  const float* bias = nullptr;
  bool activates = true;
};

// Finds the positions in their sequences of rising rows, from `first_row` on.
class RowPositions {
 public:
  constexpr RowPositions(const int32_t* boundaries, int64_t sequences, int64_t first_row)
      : start_(boundaries) {
    for (int64_t count = sequences; count > 1; count -= count / 2) {
      if (start_[count / 2] <= first_row) start_ += count / 2;
    }
  }

  // The row must exist.
  constexpr int64_t of(int64_t row) {
    while (start_[1] <= row) ++start_;
    return row - *start_;
  }
  // Of the sequence that the last row was found in.
  constexpr int64_t sequence_end() const { return start_[1]; }

 private:
  const int32_t* start_;
};

}  // namespace peftrun::kernels
