#include "kernels/api/scale_columns.hpp"
#include "kernels/cuda/access.cuh"
#include "kernels/cuda/column_sums.cuh"

namespace peftrun::kernels::cuda {
namespace {

constexpr int kRowsAtOnce = 4;  // Loaded before any is used, to keep enough requests in flight.
static_assert(kScaleGradRows % (int64_t{kSummingWarps} * kRowsAtOnce) == 0);

// Stores the gradients of this warp's rows at `column`, and returns their sums.
template <class A>
__device__ typename A::Floats sum_rows(const ScaleColumnsBackward& call, int64_t part, int64_t column) {
  constexpr int64_t kWarpRows = kScaleGradRows / kSummingWarps;
  const int64_t first_row = part * kScaleGradRows + threadIdx.x / kWarpSize * kWarpRows;
  const auto scale = A::load_floats(call.scale, column);
  typename A::Floats sums{};
  for (int64_t start = first_row; start < first_row + kWarpRows && start < call.rows; start += kRowsAtOnce) {
    typename A::Stored grads[kRowsAtOnce];
    typename A::Stored values[kRowsAtOnce];
#pragma unroll
    for (int k = 0; k < kRowsAtOnce; ++k) {
      // Past the end, read the first row again: a branch would keep the loads from overlapping.
      const int64_t row = start + k < call.rows ? start + k : start;
      grads[k] = A::load_stored(call.y_grad, row * call.stride + column);
      values[k] = A::load_stored(call.unscaled, row * call.width + column);
    }
#pragma unroll
    for (int k = 0; k < kRowsAtOnce; ++k) {
      if (start + k >= call.rows) continue;
      auto grad = A::to_floats(grads[k]);
      const auto unscaled = A::to_floats(values[k]);
      for (int i = 0; i < A::kLanes; ++i) {
        sums[i] += grad[i] * unscaled[i];
        grad[i] *= scale[i];
      }
      A::store(grad, call.unscaled_grad, (start + k) * call.stride + column);
    }
  }
  return sums;
}

template <class A>
__global__ void __launch_bounds__(kBlockThreads, 2) scale_columns_backward(const ScaleColumnsBackward call) {
  sum_columns<A>(divide_up(call.rows, kScaleGradRows), call.width, call.scale_grad_parts,
                 [&](int64_t part, int64_t column) { return sum_rows<A>(call, part, column); });
}

}  // namespace

void enqueue(const Queue& queue, const ScaleColumnsBackward& call) {
  const Pointers pointers{call.y_grad, call.unscaled, call.scale, call.unscaled_grad};
  with_access(call.type, pointers, {call.stride, call.width}, [&](auto access) {
    using A = decltype(access);
    const Grid grid = grid_for_column_sums<A>(divide_up(call.rows, kScaleGradRows), call.width);
    queue.launch("scale_columns_backward", scale_columns_backward<A>, grid, call);
  });
}

}  // namespace peftrun::kernels::cuda
