#include "kernels/cuda/rows.cuh"

// A block takes a part's rows, as wide as one access by a warp. The warps take turns at the rows, and their
// sums meet in shared memory.
namespace peftrun::kernels::cuda {
namespace {

constexpr int kDotWarps = kBlockThreads / kWarpSize;
constexpr int kDotRowsAtOnce = 4;  // Loaded before any is used, to keep enough requests in flight.

template <class A>
constexpr int kDotWidth = A::kLanes * kWarpSize;

__device__ RowSpan rows_of_part(const ExpertRows& groups, int64_t part) {
  if (groups.offsets != nullptr) return rows_of_expert(groups, part);
  const int64_t rest = groups.rows - part * ColumnDots::kPartRows;
  return {part * ColumnDots::kPartRows, rest < ColumnDots::kPartRows ? rest : ColumnDots::kPartRows};
}

template <class A>
__device__ typename A::Floats warp_dots(const ColumnDots& call, RowSpan span, int64_t column) {
  typename A::Floats sums{};
  for (int64_t start = int64_t{threadIdx.x / kWarpSize} * kDotRowsAtOnce; start < span.count;
       start += int64_t{kDotWarps} * kDotRowsAtOnce) {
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
  const int64_t tiles_across = divide_up(call.width, kDotWidth<A>);
  for (int64_t tile = blockIdx.x; tile < call.parts() * tiles_across; tile += gridDim.x) {
    const int64_t part = tile / tiles_across;
    const int64_t first_column = (tile - part * tiles_across) * kDotWidth<A>;
    const int64_t column = first_column + int64_t{threadIdx.x % kWarpSize} * A::kLanes;
    if (column < call.width) {
      const auto sums = warp_dots<A>(call, rows_of_part(call.groups, part), column);
      // Shared memory is [kDotWarps, kDotWidth].
      for (int i = 0; i < A::kLanes; ++i) block_memory[threadIdx.x * A::kLanes + i] = sums[i];
    }
    __syncthreads();
    if (threadIdx.x < kDotWidth<A> && first_column + threadIdx.x < call.width) {
      float sum = 0;
      for (int warp = 0; warp < kDotWarps; ++warp) sum += block_memory[warp * kDotWidth<A> + threadIdx.x];
      call.dots[part * call.width + first_column + threadIdx.x] = sum;
    }
    __syncthreads();  // The next tile writes to the same memory.
  }
}

}  // namespace

void enqueue(const Queue& queue, const ColumnDots& call) {
  const Sizes sizes{call.left.stride, call.right.stride, call.width};
  with_access(call.type, {call.left.data, call.right.data}, sizes, [&](auto access) {
    using A = decltype(access);
    const Grid grid{call.parts() * divide_up(call.width, kDotWidth<A>), kBlockThreads,
                    kDotWarps * kDotWidth<A>};
    queue.launch("column_dots", column_dots<A>, grid, call);
  });
}

}  // namespace peftrun::kernels::cuda
