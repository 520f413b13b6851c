#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/api/delta_rule.hpp"
#include "kernels/check/trial.hpp"

// What the references of kernels that run along sequences share.
namespace peftrun::kernels::check {

using Values = std::vector<double>;

// Where sequences start, and the last one ends.
struct Packing {
  std::vector<int64_t> boundaries{0};

  // Packed ones start with a single token, an empty sequence, two tokens, and exactly one chunk.
  explicit Packing(const Case& c) {
    for (const int64_t boundary : std::vector<int64_t>{1, 1, 3, 3 + kDeltaChunk}) {
      if (c.has("packed") && boundary < c.rows) boundaries.push_back(boundary);
    }
    boundaries.push_back(c.rows);
  }

  int64_t sequences() const { return std::ssize(boundaries) - 1; }
  int64_t start_of(int64_t row) const { return *(std::ranges::upper_bound(boundaries, row) - 1); }
  const int32_t* upload(Trial& trial) const {
    return trial.array("boundaries", {boundaries.begin(), boundaries.end()}, Format::kInt32).data<int32_t>();
  }
};

// Rounding errors spread through a recurrence, so a result's slack is relative to the largest of its kind.
inline double slack_among(const Values& values) {
  double largest = 0;
  for (const double value : values) largest = std::max(largest, std::abs(value));
  return largest * 64 * kRoundoff;
}

inline void expect_all(Array& array, const Values& values) {
  const double slack = slack_among(values);
  for (int64_t i = 0; i < std::ssize(values); ++i) array.expect(i, values[i], slack);
}

inline float* scratch_of(int64_t count, Trial& trial) {
  Array& scratch = trial.output("scratch", count, Format::kFloat32);
  for (int64_t i = 0; i < count; ++i) scratch.expect(i, {.rule = Expected::Rule::kAnything});
  return scratch.data<float>();
}

}  // namespace peftrun::kernels::check
