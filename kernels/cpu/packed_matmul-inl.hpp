// Shares a PackedMatmul among the threads. The items are y's elements: expert after expert, range after
// range, and then by columns. A thread's share is rounded to whole strips or tiles. The order of an element's
// sum depends only on its expert's rows, so not on the shares.
#if defined(PEFTRUN_PACKED_MATMUL_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PEFTRUN_PACKED_MATMUL_INL
#undef PEFTRUN_PACKED_MATMUL_INL
#else
#define PEFTRUN_PACKED_MATMUL_INL
#endif

#include <algorithm>
#include <span>

#include "kernels/cpu/few_rows-inl.hpp"
#include "kernels/cpu/many_rows-inl.hpp"
#include "kernels/cpu/parallel.hpp"

HWY_BEFORE_NAMESPACE();
namespace peftrun::kernels::HWY_NAMESPACE {

// The units [begin, end) of `count`, with both ends moved to the nearest multiple of `step`.
HWY_INLINE Span rounded_share(int64_t begin, int64_t end, int64_t items_per_unit, int64_t step,
                              int64_t count) {
  const auto round = [&](int64_t item) {
    if (item >= count * items_per_unit) return count;
    return std::min((std::max<int64_t>(item, 0) / items_per_unit + step / 2) / step * step, count);
  };
  return {round(begin), round(end) - round(begin)};
}

// Items are counted from the part's first.
inline void multiply_share(const ExpertRange& part, Span rows, int64_t begin, int64_t end) {
  // Below this, two threads that dequantize the same weights lose more than an even share gains.
  constexpr int64_t kLeastSharedRows = 128;
  constexpr int64_t kLineOutputs = 16;  // Threads do not write to the same cache line.
  const int64_t width = part.width();
  if (rows.count <= kMostDotRows && !part.call.transposed)
    return multiply_few_rows(part, rows, rounded_share(begin, end, rows.count, kLineOutputs, width));

  const bool shares_rows = rows.count >= kLeastSharedRows;
  const Span columns =
      shares_rows ? Span{0, width} : rounded_share(begin, end, rows.count, kStripColumns, width);
  if (columns.count == 0) return;
  const int64_t step =
      even_part(hwy::DivCeil(columns.count, kStripColumns), kTermsBlockColumns / kStripColumns) *
      kStripColumns;
  for (int64_t column = columns.first; column < columns.end(); column += step) {
    const int64_t count = std::min(step, columns.end() - column);
    const int64_t before = column * rows.count;
    const Span own = shares_rows ? rounded_share(begin - before, end - before, count, kTileRows, rows.count)
                                 : Span{0, rows.count};
    if (own.count > 0) multiply_many_rows(part, {rows.first + own.first, own.count}, {column, count});
  }
}

// Calls `use` with each of an expert's ranges.
template <class Use>
HWY_INLINE void for_each_range(const PackedMatmul& call, int64_t expert, const Use& use) {
  int64_t column = 0;
  const PackedMatmul::Term* terms = call.terms;
  for (const PackedMatmul::Range& range : std::span(call.ranges, call.range_count)) {
    const ExpertRange part{call, range, {terms, call.terms + range.end_term}, expert, column};
    use(part);
    column += part.width();
    terms = call.terms + range.end_term;
  }
}

inline void packed_matmul(const PackedMatmul& call) {
  int64_t width = 0;
  int64_t depth = 0;
  for_each_range(call, 0, [&](const ExpertRange& part) PEFTRUN_INLINE {
    width += part.width();
    depth = std::max(depth, part.total_depth());
  });
  const auto multiply_items = [&call, width](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t expert = 0; expert < call.groups.experts; ++expert) {
      const Span rows = expert_span(call.groups, expert);
      if (rows.count == 0 || rows.end() * width <= begin || rows.first * width >= end) continue;
      for_each_range(call, expert, [&](const ExpertRange& part) PEFTRUN_INLINE {
        const int64_t before = rows.first * width + rows.count * part.first_column;
        multiply_share(part, rows, begin - before, end - before);
      });
    }
  };
  // An element of the other kernels takes about as long as four products.
  parallel_for(call.groups.rows * width, depth / 4, multiply_items);
}

}  // namespace peftrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
