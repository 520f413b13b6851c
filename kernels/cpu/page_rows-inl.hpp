// Gathering cached tokens, over rows [begin, end) of the result.
#if defined(PEFTRUN_PAGE_ROWS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PEFTRUN_PAGE_ROWS_INL
#undef PEFTRUN_PAGE_ROWS_INL
#else
#define PEFTRUN_PAGE_ROWS_INL
#endif

#include <algorithm>

#include "kernels/api/page_rows.hpp"
#include "kernels/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace peftrun::kernels::HWY_NAMESPACE {

template <class T>
void compute(const GatherPageRows call, int64_t begin, int64_t end) {
  for (int64_t row = begin; row < end; ++row) {
    std::copy_n(static_cast<const T*>(call.page_of(row)) + call.start_of(row), call.width,
                static_cast<T*>(call.y) + row * call.width);
  }
}

}  // namespace peftrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
