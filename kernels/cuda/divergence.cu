#include "kernels/api/divergence.hpp"
#include "kernels/cuda/access.cuh"
#include "kernels/cuda/curves.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"

namespace peftrun::kernels::cuda {
namespace {

struct Gaps {
  float student;
  float teacher;
};

// `difference` is s - t. The larger of the two is taken out of the mixture's logarithm.
__device__ Gaps gaps_of(float difference, float beta) {
  if (!is_mixture(beta)) return {difference, -difference};
  const float smaller = expf(-fabsf(difference));
  const float rest = logf(difference < 0 ? smaller * (1 - beta) + beta : smaller * beta + (1 - beta));
  return {(difference < 0 ? difference : 0) - rest, (difference < 0 ? 0 : -difference) - rest};
}

template <class A>
__device__ float capped_row_max(const void* logits, int64_t start, int64_t width, float cap) {
  float largest = -INFINITY;
  for (int64_t column = int64_t{threadIdx.x} * A::kLanes; column < width;
       column += int64_t{blockDim.x} * A::kLanes) {
    const auto values = A::load(logits, start + column);
    for (int i = 0; i < A::kLanes; ++i) largest = fmaxf(largest, values[i]);
  }
  return capped(block_max(largest), cap).value;
}

template <class A>
__global__ void __launch_bounds__(kMaxRowThreads, kMinRowBlocks)
    divergence_slice(const DivergenceSlice call) {
  const int64_t first = int64_t{threadIdx.x} * A::kLanes;
  const int64_t step = int64_t{blockDim.x} * A::kLanes;
  for (int64_t row = blockIdx.x; row < call.rows; row += gridDim.x) {
    const int64_t start = row * call.width;
    const bool starts = !is_mixture(call.beta) && call.sums[row].student_total == 0;
    DivergenceSums slice{call.sums[row].student_max, call.sums[row].teacher_max};
    if (!is_mixture(call.beta)) {
      slice.student_max = fmaxf(starts ? -INFINITY : slice.student_max,
                                capped_row_max<A>(call.student, start, call.width, call.student_cap));
      slice.teacher_max = fmaxf(starts ? -INFINITY : slice.teacher_max,
                                capped_row_max<A>(call.teacher, start, call.width, call.teacher_cap));
    }

    for (int64_t column = first; column < call.width; column += step) {
      auto student = A::load(call.student, start + column);
      auto teacher = A::load(call.teacher, start + column);
#pragma unroll
      for (int i = 0; i < A::kLanes; ++i) {
        const Curve logit = capped(student[i], call.student_cap);
        const float s = (logit.value - slice.student_max) * call.inverse_temperature;
        const float t =
            (capped(teacher[i], call.teacher_cap).value - slice.teacher_max) * call.inverse_temperature;
        const float p = expf(s);
        const float q = expf(t);
        const Gaps gaps = gaps_of(s - t, call.beta);
        student[i] = p * logit.derivative;
        teacher[i] = (call.beta == 0 ? q : p * gaps.student) * logit.derivative;
        slice.student_total += p;
        slice.teacher_total += q;
        slice.student_logs += p * s;
        slice.student_gaps += p * gaps.student;
        slice.teacher_gaps += q * gaps.teacher;
      }
      A::store(student, call.student, start + column);
      A::store(teacher, call.teacher, start + column);
    }
    slice.student_total = block_sum(slice.student_total);
    slice.teacher_total = block_sum(slice.teacher_total);
    slice.student_logs = block_sum(slice.student_logs);
    slice.student_gaps = block_sum(slice.student_gaps);
    slice.teacher_gaps = block_sum(slice.teacher_gaps);

    // The reductions' barriers lie between every thread's reading of the sums and this.
    if (threadIdx.x == 0) {
      const DivergenceSums earlier = call.sums[row];
      const float scale = starts ? 0 : call.inverse_temperature;
      const float student_drop = (earlier.student_max - slice.student_max) * scale;
      const float teacher_drop = (earlier.teacher_max - slice.teacher_max) * scale;
      slice.student_rescale = expf(student_drop);
      slice.teacher_rescale = expf(teacher_drop);
      call.sums[row] = join_sums(earlier, slice, student_drop, teacher_drop);
    }
  }
}

}  // namespace

void enqueue(const Queue& queue, const DivergenceSlice& call) {
  with_access(call.type, {call.student, call.teacher}, {call.width}, [&](auto access) {
    using A = decltype(access);
    queue.launch("divergence_slice", divergence_slice<A>, grid_for_rows(call.rows, call.width / A::kLanes),
                 call);
  });
}

}  // namespace peftrun::kernels::cuda
