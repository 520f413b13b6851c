#include "kernels/cpu/parallel.hpp"

#include <hwy/aligned_allocator.h>
#include <omp.h>

#include <new>

namespace peftrun::kernels {

void parallel_for(int64_t items, int64_t elements_per_item,
                  const std::function<void(int64_t, int64_t)>& work) {
  constexpr int64_t kLeastThreadedElements = 32768;
  if (items < 2 || items * elements_per_item < kLeastThreadedElements || omp_in_parallel() != 0) {
    work(0, items);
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

void parallel_with_room(int64_t items, int64_t floats, const std::function<void(int64_t, float*)>& work) {
  constexpr int64_t kLineFloats = 16;
  const int64_t share = (floats / kLineFloats + 1) * kLineFloats;
  const auto rooms = hwy::AllocateAligned<float>(share * omp_get_max_threads());
  if (!rooms) throw std::bad_alloc();
#pragma omp parallel for schedule(dynamic)
  for (int64_t item = 0; item < items; ++item) work(item, rooms.get() + share * omp_get_thread_num());
}

}  // namespace peftrun::kernels
