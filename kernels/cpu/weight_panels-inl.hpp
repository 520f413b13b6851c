// Dequantizes a block of weights straight into a matmul's panels.
#if defined(PEFTRUN_WEIGHT_PANELS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PEFTRUN_WEIGHT_PANELS_INL
#undef PEFTRUN_WEIGHT_PANELS_INL
#else
#define PEFTRUN_WEIGHT_PANELS_INL
#endif

#include <algorithm>

#include "kernels/cpu/matmul-inl.hpp"
#include "kernels/cpu/unpack-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace peftrun::kernels::HWY_NAMESPACE {

// Blocks of columns start on a run of codes, and on a panel.
constexpr int64_t kStripColumns = std::max(kRunCodes, kPanelColumns);
constexpr int64_t kTermsBlockDepth = kBlockDepth + 2 * kRunCodes;  // With room for a low-rank term.
constexpr int64_t kTermsBlockColumns = kBlockFloats / kBlockDepth;
constexpr int64_t kQuad = 4;  // Rows of a panel that are transposed at a time.

// For a float32 call. The rows are whole vectors, the columns whole runs, and the matrix's columns whole
// blocks.
template <bool kScaled>
HWY_NOINLINE void transpose_four_bit(const PackedMatrix matrix, Span rows, Span columns,
                                     const FloatPlaces to) {
  const NibbleTable<true> table(levels_of(matrix.book));
  const auto* const codes = static_cast<const uint8_t*>(matrix.codes);
  for (int64_t row = 0; row < rows.count; row += kLanes) {
    HWY_ALIGN float factors[kLanes];
    for (int64_t i = 0; i < kLanes; ++i) factors[i] = kScaled ? row_factor(matrix, rows.first + row + i) : 1;
    const uint64_t start = (rows.first + row) * matrix.columns + columns.first;
    // All are stored first: a vector cannot load single values that are still on their way to the cache.
    HWY_ALIGN float scales[kTermsBlockDepth / kCodeBlock + 1][kLanes];
    const uint64_t skipped = start % kCodeBlock;  // The same in every row.
    for (int64_t i = 0; i < kLanes; ++i) {
      const uint64_t first = (start + i * matrix.columns) / kCodeBlock;
      for (uint64_t block = 0; block * kCodeBlock < skipped + columns.count; ++block)
        scales[block][i] = block_scale(matrix, first + block);
    }
    for (int64_t column = 0; column < columns.count; column += kRunCodes) {
      const uint8_t* const run = codes + (start + column) / 2;
      // A cache line holds four runs.
      for (int64_t i = column / kRunCodes % 4; i < kLanes; i += 4)
        hwy::Prefetch(run + (kDequantizeRowsAhead + i) * matrix.columns / 2);
      const Floats scale = hn::Load(kFloats, scales[(skipped + column) / kCodeBlock]);
      float* const place = to.at(column, row);
      table.look_up_transposed(run, matrix.columns / 2, [&](int64_t i, Floats levels) PEFTRUN_INLINE {
        const Floats weights = hn::Mul(levels, scale);
        hn::Store(kScaled ? hn::Mul(weights, hn::Load(kFloats, factors)) : weights, kFloats,
                  place + i * kPanelColumns);
      });
    }
  }
}

// W's rows become the panels' columns by way of a tile in the first cache.
inline void dequantize_transposing(const PackedMatrix& matrix, Type type, Span rows, Span columns,
                                   const FloatPlaces& to) {
  constexpr int64_t kRows = 16;  // A cache line of a panel.
  constexpr int64_t kColumns = 192;
  HWY_ALIGN float tile[kRows * kColumns];
  for (int64_t row = 0; row < rows.count; row += kRows) {
    const int64_t height = std::min(kRows, rows.count - row);
    std::fill(tile + height * kColumns, tile + kRows * kColumns, 0.0F);
    for (int64_t column = 0; column < columns.count; column += kColumns) {
      const int64_t width = std::min(kColumns, columns.count - column);
      dequantize(matrix, type, {rows.first + row, height}, {columns.first + column, width}, {tile, kColumns});
      for (int64_t i = 0; i < height; i += kLanes) {
        float* const place = to.at(column, row + i);
        const int64_t pitch = to.row_stride;
        for (int64_t j = 0; j < width; j += kQuad)
          transpose_quads(tile + i * kColumns + j, kColumns, place + j * pitch, pitch);
      }
    }
  }
}

// Fills packed_floats() of `scratch`, for a depth in whole quads.
inline Panels dequantize_panels(const PackedMatrix& matrix, const PackedMatmul& call, Span depth,
                                Span columns, float* scratch) {
  const int64_t pitch = std::min(kPanelColumns, in_whole_vectors(columns.count));
  const FloatPlaces to{scratch, pitch, hwy::DivCeil(depth.count, kQuad) * kQuad * pitch};
  if (call.transposed) {
    dequantize(matrix, call.type, depth, columns, to);
  } else if (call.type == Type::kFloat32 && matrix.encoding == Encoding::kFourBit &&
             matrix.columns % kCodeBlock == 0 && columns.count % kLanes == 0 && pitch == kPanelColumns) {
    (is_scaled(matrix) ? transpose_four_bit<true> : transpose_four_bit<false>)(matrix, columns, depth, to);
  } else {
    dequantize_transposing(matrix, call.type, columns, depth, to);
  }
  return {scratch, pitch, to.panel_stride};
}

}  // namespace peftrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
