#include "kernels/cpu/parallel.hpp"

#include <hwy/aligned_allocator.h>
#include <omp.h>

#include <array>
#include <new>

namespace peftrun::kernels {
namespace {

// Cores differ in speed from moment to moment, so with equal shares one waits for another. Each round has a
// range for every thread, and the small last ones go to those that finish first.
void assign_in_shrinking_rounds(int64_t items, int64_t threads,
                                const std::function<void(int64_t, int64_t)>& work) {
  constexpr std::array<int64_t, 4> kSixteenthsBeforeRound{0, 12, 15, 16};
  const int64_t ranges = (std::ssize(kSixteenthsBeforeRound) - 1) * threads;
#pragma omp parallel for schedule(dynamic)
  for (int64_t range = 0; range < ranges; ++range) {
    const int64_t first = items * kSixteenthsBeforeRound[range / threads] / 16;
    const int64_t count = items * kSixteenthsBeforeRound[range / threads + 1] / 16 - first;
    const int64_t part = range % threads;
    work(first + count * part / threads, first + count * (part + 1) / threads);
  }
}

}  // namespace

void parallel_for(int64_t items, int64_t elements_per_item,
                  const std::function<void(int64_t, int64_t)>& work) {
  constexpr int64_t kLeastThreadedElements = 32768;
  if (items < 2 || items * elements_per_item < kLeastThreadedElements || omp_in_parallel() != 0) {
    work(0, items);
    return;
  }
  // A range has a fixed cost, such as packing a matmul's panels, which only a long share repays.
  constexpr int64_t kLeastElementsInLongShare = 3'000'000;
  if (const int64_t team = omp_get_max_threads();
      team > 1 && items * elements_per_item >= team * kLeastElementsInLongShare) {
    assign_in_shrinking_rounds(items, team, work);
    return;
  }
  // Always the whole team: changing its size between LibTorch's regions and ours makes the runtime rebuild
  // it.
#pragma omp parallel
  {
    const int64_t threads = omp_get_num_threads();
    const int64_t thread = omp_get_thread_num();
    work(items * thread / threads, items * (thread + 1) / threads);
  }
}

void parallel_with_scratch(int64_t items, int64_t floats, const std::function<void(int64_t, float*)>& work) {
  constexpr int64_t kLineFloats = 16;
  const int64_t share = (floats / kLineFloats + 1) * kLineFloats;
  const auto scratch = hwy::AllocateAligned<float>(share * omp_get_max_threads());
  if (!scratch) throw std::bad_alloc();
#pragma omp parallel for schedule(dynamic)
  for (int64_t item = 0; item < items; ++item) work(item, scratch.get() + share * omp_get_thread_num());
}

}  // namespace peftrun::kernels
