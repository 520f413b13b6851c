// A matmul over all threads, in blocks that fit a core's second cache.
#if defined(PEFTRUN_MATMUL_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PEFTRUN_MATMUL_INL
#undef PEFTRUN_MATMUL_INL
#else
#define PEFTRUN_MATMUL_INL
#endif

#include "kernels/cpu/panels-inl.hpp"
#include "kernels/cpu/parallel.hpp"

HWY_BEFORE_NAMESPACE();
namespace peftrun::kernels::HWY_NAMESPACE {

// A block takes 432 KiB with AVX-512, whose processors have at least 1 MiB, and otherwise half that.
constexpr int64_t kBlockDepth = 576;
constexpr int64_t kBlockFloats = kBlockDepth * (HWY_TARGET == HWY_AVX3 ? 192 : 96);

// The size of each of the fewest even parts of `count` that are at most `largest`.
HWY_INLINE int64_t even_part(int64_t count, int64_t largest) {
  return hwy::DivCeil(count, hwy::DivCeil(count, largest));
}

// The items are the result's tiles: block of columns after block of columns, and within one, row by row. A
// thread packs the blocks that it meets for itself, so none waits for another.
inline void multiply_items(const Matmul& call, int64_t begin, int64_t end) {
  HWY_ALIGN float scratch[kBlockFloats];
  const int64_t row_tiles = hwy::DivCeil(call.rows, kTileRows);
  const int64_t panels = hwy::DivCeil(call.columns, kPanelColumns);
  const int64_t block_depth = even_part(call.depth, kBlockDepth);
  const int64_t block_panels = even_part(panels, kBlockFloats / packed_floats(block_depth, 1));

  for (int64_t panel = 0; panel < panels; panel += block_panels) {
    const auto row_of = [&](int64_t item) {
      const int64_t tile = (item - panel * row_tiles) / std::min(block_panels, panels - panel);
      return std::clamp<int64_t>(tile * kTileRows, 0, call.rows);
    };
    const int64_t row = row_of(begin);
    const int64_t rows = row_of(end) - row;
    const int64_t column = panel * kPanelColumns;
    const int64_t columns = std::min(block_panels * kPanelColumns, call.columns - column);
    if (rows == 0) continue;
    Destination result = call.result.from(row, column);
    for (int64_t first = 0; first < call.depth; first += block_depth) {
      const int64_t depth = std::min(block_depth, call.depth - first);
      multiply(call.left.from(row, first), pack(call.right.from(first, column), depth, columns, scratch),
               result, rows, columns, depth);
      result.accumulate = true;
    }
  }
}

inline void matmul(const Matmul& call) {
  if (call.rows == 0 || call.columns == 0) return;
  if (call.depth == 0) {
    for (int64_t row = 0; row < call.rows && !call.result.accumulate; ++row)
      std::fill_n(call.result.from(row, 0).data, call.columns, 0.0F);
    return;
  }
  const int64_t tiles = hwy::DivCeil(call.rows, kTileRows) * hwy::DivCeil(call.columns, kPanelColumns);
  parallel_for(tiles, kTileRows * kPanelVectors * call.depth,
               [&call](int64_t begin, int64_t end) { multiply_items(call, begin, end); });
}

}  // namespace peftrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
