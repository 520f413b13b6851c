#include "kernels/cuda/column_sums.cuh"
#include "kernels/cuda/rows.cuh"

namespace peftrun::kernels::cuda {
namespace {

constexpr int kDotRowsAtOnce = 4;  // Loaded before any is used, to keep enough requests in flight.

__device__ RowSpan rows_of_part(const ExpertRows& groups, int64_t part) {
  if (groups.offsets != nullptr) return rows_of_expert(groups, part);
  const int64_t rest = groups.rows - part * ColumnDots::kPartRows;
  return {part * ColumnDots::kPartRows, rest < ColumnDots::kPartRows ? rest : ColumnDots::kPartRows};
}

template <class A>
__device__ typename A::Floats warp_dots(const ColumnDots& call, RowSpan span, int64_t column) {
  typename A::Floats sums{};
  for (int64_t start = int64_t{threadIdx.x / kWarpSize} * kDotRowsAtOnce; start < span.count;
       start += int64_t{kSummingWarps} * kDotRowsAtOnce) {
    typename A::Stored lefts[kDotRowsAtOnce];
    typename A::Stored rights[kDotRowsAtOnce];
#pragma unroll
    for (int k = 0; k < kDotRowsAtOnce; ++k) {
      // Past the end, read the first row again: a branch would keep the loads from overlapping.
      const int64_t row = span.first + (start + k < span.count ? start + k : start);
      lefts[k] = A::load_stored(call.left.data, row * call.left.stride + column);
      rights[k] = A::load_stored(call.right.data, row * call.right.stride + column);
    }
#pragma unroll
    for (int k = 0; k < kDotRowsAtOnce; ++k) {
      const auto left = A::to_floats(lefts[k]);
      const auto right = A::to_floats(rights[k]);
      for (int i = 0; i < A::kLanes; ++i) sums[i] += start + k < span.count ? left[i] * right[i] : 0;
    }
  }
  return sums;
}

template <class A>
__global__ void __launch_bounds__(kBlockThreads, 2) column_dots(const ColumnDots call) {
  sum_columns<A>(call.parts(), call.width, call.dots, [&](int64_t part, int64_t column) {
    return warp_dots<A>(call, rows_of_part(call.groups, part), column);
  });
}

}  // namespace

void enqueue(const Queue& queue, const ColumnDots& call) {
  const Sizes sizes{call.left.stride, call.right.stride, call.width};
  with_access(call.type, {call.left.data, call.right.data}, sizes, [&](auto access) {
    using A = decltype(access);
    queue.launch("column_dots", column_dots<A>, grid_for_column_sums<A>(call.parts(), call.width), call);
  });
}

}  // namespace peftrun::kernels::cuda
