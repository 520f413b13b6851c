#pragma once

#include <ATen/ops/constant_pad_nd.h>

#include "device/compute.hpp"

// Between a value for each label of a micro-batch, and one for each sequence. `counts` is int64 [sequences]:
// their numbers of labels, each above 0.
namespace peftrun {

// Float64. Unlike a scatter, a running sum needs no atomic additions.
inline Tensor sum_by_sequence(const Tensor& values, const Tensor& counts) {
  const Tensor ends = values.cumsum(0, at::kDouble).index_select(0, counts.cumsum(0) - 1);
  return at::constant_pad_nd(ends, {1, 0}).diff();
}

inline Tensor spread_to_labels(const Tensor& values, const Tensor& counts, int64_t labels) {
  return values.repeat_interleave(counts, 0, labels);
}

}  // namespace peftrun
