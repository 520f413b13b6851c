#pragma once

#include <cstdint>
#include <functional>

namespace peftrun::kernels {

// Calls `work(begin, end)` on ranges that together make up [0, items), one or a few for each thread of the
// OpenMP team. A call too small to repay waking the team stays on this thread. `work` must not throw.
void parallel_for(int64_t items, int64_t elements_per_item,
                  const std::function<void(int64_t, int64_t)>& work);

// Calls `work(item, scratch)` for each item, on whichever thread is free, which suits items of unequal cost.
// The scratch is that thread's own: `floats` values, aligned to a cache line. `work` must not throw.
void parallel_with_scratch(int64_t items, int64_t floats, const std::function<void(int64_t, float*)>& work);

}  // namespace peftrun::kernels
