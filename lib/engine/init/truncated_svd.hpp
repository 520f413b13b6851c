#pragma once

#include <string_view>

#include "device/compute.hpp"

namespace peftrun {

// The largest singular values, in descending order, with their right singular vectors. Both are float32.
struct TruncatedSvd {
  Tensor values;   // [count]
  Tensor vectors;  // [count, columns]. In each, the element of the largest magnitude is positive.

  int64_t count() const { return values.size(0); }
};

// It gives fewer than `count` where the matrix's rank is lower. matrix: float32 [rows, columns]. Its device
// only multiplies by it; the rest runs on the host. Throws RunError, about `name`, if it is not finite.
TruncatedSvd truncated_svd(const Tensor& matrix, int64_t count, std::string_view name);

// The most bytes that it holds at once, beside the matrix.
struct SvdBytes {
  double host = 0;
  double device = 0;
};
SvdBytes truncated_svd_bytes(int64_t rows, int64_t columns, int64_t count);

}  // namespace peftrun
