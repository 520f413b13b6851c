// A matmul over many rows. A block of weights is dequantized straight into panels that fit a core's second
// cache. A block may hold several terms, which are then added up in registers.
#if defined(PEFTRUN_MANY_ROWS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PEFTRUN_MANY_ROWS_INL
#undef PEFTRUN_MANY_ROWS_INL
#else
#define PEFTRUN_MANY_ROWS_INL
#endif

#include <algorithm>
#include <span>

#include "kernels/cpu/expert_range-inl.hpp"
#include "kernels/cpu/matmul-inl.hpp"
#include "kernels/cpu/unpack-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace peftrun::kernels::HWY_NAMESPACE {

// Blocks of columns start on a run of codes, and on a panel.
constexpr int64_t kStripColumns = std::max(kRunCodes, kPanelColumns);
constexpr int64_t kTermsBlockDepth = kBlockDepth + 2 * kRunCodes;  // With room for a low-rank term.
constexpr int64_t kTermsBlockColumns = kBlockFloats / kBlockDepth;
constexpr int64_t kQuad = 4;  // Rows of a panel that are transposed at a time.

// A term's share of a block.
struct BlockTerm {
  const Rows* left;
  Span depth;
  Panels right;
  const float* left_rows[kNarrowTileRows];  // Of the tile in hand,
  const void* next_rows[kTileRows];         // and of the next, which each panel fetches one of.
};

// For a float32 call. The rows are whole vectors and the columns whole runs, as are the matrix's.
template <bool kScaled>
HWY_NOINLINE void transpose_four_bit(const PackedMatrix matrix, Span rows, Span columns,
                                     const FloatPlaces to) {
  const NibbleTable<true> table(levels_of(matrix.book));
  const auto* const codes = static_cast<const uint8_t*>(matrix.codes);
  for (int64_t row = 0; row < rows.count; row += kLanes) {
    HWY_ALIGN float factors[kLanes];
    for (int64_t i = 0; i < kLanes; ++i) factors[i] = kScaled ? row_factor(matrix, rows.first + row + i) : 1;
    HWY_ALIGN float scales[kTermsBlockDepth / kRunCodes][kLanes];
    const uint64_t start = (rows.first + row) * matrix.columns + columns.first;
    for (int64_t i = 0; i < kLanes; ++i) {
      for (int64_t run = 0; run < columns.count / kRunCodes; ++run) {
        const uint64_t at = start + i * matrix.columns + run * kRunCodes;
        scales[run][i] = block_scale(matrix, at / kCodeBlock);
      }
    }
    for (int64_t column = 0; column < columns.count; column += kRunCodes) {
      const uint8_t* const run = codes + (start + column) / 2;
      for (int64_t i = column / kRunCodes % 4; i < kLanes; i += 4)
        hwy::Prefetch(run + (kDequantizeRowsAhead + i) * matrix.columns / 2);
      const Floats scale = hn::Load(kFloats, scales[column / kRunCodes]);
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
  const int64_t pitch = std::min<int64_t>(kPanelColumns, hwy::RoundUpTo(columns.count, kLanes));
  const FloatPlaces to{scratch, pitch, hwy::DivCeil(depth.count, kQuad) * kQuad * pitch};
  if (call.transposed) {
    dequantize(matrix, call.type, depth, columns, to);
  } else if (call.type == Type::kFloat32 && matrix.encoding == Encoding::kFourBit &&
             matrix.columns % kRunCodes == 0 && columns.count % kLanes == 0 && pitch == kPanelColumns) {
    (is_scaled(matrix) ? transpose_four_bit<true> : transpose_four_bit<false>)(matrix, columns, depth, to);
  } else {
    dequantize_transposing(matrix, call.type, columns, depth, to);
  }
  return {scratch, pitch, to.panel_stride};
}

template <int64_t kRows, int64_t kVectors>
HWY_NOINLINE void multiply_terms_tile(std::span<const BlockTerm> terms, int64_t column,
                                      const Destination& result, int64_t rows, int64_t columns) {
  TileSums<kRows, kVectors> sums(result, rows);
  for (const BlockTerm& term : terms) {
    const auto* const ahead = static_cast<const float*>(term.next_rows[column / kPanelColumns % kTileRows]);
    sums.add(term.left_rows, ahead, 1, term.right.from(0, column), term.depth.count);
  }
  sums.store(result, rows, columns);
}

// Takes the narrowest tile that covers `columns`, or else the widest.
template <int64_t kVectors = kPanelVectors>
HWY_INLINE void multiply_terms(std::span<const BlockTerm> terms, int64_t column, const Destination& result,
                               int64_t rows, int64_t columns) {
  if constexpr (kVectors == 1) {
    multiply_terms_tile<kNarrowTileRows, 1>(terms, column, result, rows, columns);
  } else if (columns <= (kVectors - 1) * kLanes) {
    multiply_terms<kVectors - 1>(terms, column, result, rows, columns);
  } else if (rows <= kShortTileRows) {
    multiply_terms_tile<kShortTileRows, kVectors>(terms, column, result, rows, columns);
  } else {
    multiply_terms_tile<kTileRows, kVectors>(terms, column, result, rows, columns);
  }
}

// A tile's left rows stay in the first cache while the panels stream from the second.
inline void multiply_block(Type type, std::span<BlockTerm> terms, Span rows, int64_t columns,
                           const Destination& result) {
  const int64_t element_bytes = type == Type::kFloat32 ? 4 : 2;
  HWY_ALIGN float widened[kNarrowTileRows][kTermsBlockDepth + kLanes];
  for (int64_t row = 0, count = 0; row < rows.count; row += count) {
    count =
        columns <= kLanes ? std::min(kNarrowTileRows, rows.count - row) : next_tile_rows(rows.count - row);
    int64_t used = 0;
    for (BlockTerm& term : terms) {
      for (int64_t i = 0; i < kNarrowTileRows; ++i) {
        term.left_rows[i] = i >= count ? term.left_rows[i - 1]
                                       : float_row(type, *term.left, rows.first + row + i, term.depth.first,
                                                   term.depth.count, widened[i] + used);
      }
      for (int64_t i = 0; i < kTileRows; ++i) {
        const int64_t next = rows.first + std::min(row + count + i, rows.count - 1);
        term.next_rows[i] =
            bytes_later(term.left->data, (row_start(*term.left, next) + term.depth.first) * element_bytes);
      }
      used += term.depth.count;
    }
    for (int64_t column = 0; column < columns; column += kPanelColumns)
      multiply_terms(terms, column, result.from(row, column), count, columns - column);
  }
}

// The terms lie end to end along the depth, which is cut into even blocks. `sums` is [rows, columns].
inline void sum_terms(const ExpertRange& part, Span rows, Span columns, Destination sums) {
  HWY_ALIGN float scratch[kTermsBlockDepth * kTermsBlockColumns];
  const int64_t total_depth = part.total_depth();
  if (part.range.bias != nullptr || total_depth == 0) {
    part.read_bias(columns, scratch);
    for (int64_t row = 0; row < rows.count; ++row)
      std::copy_n(scratch, columns.count, sums.from(row, 0).data);
    sums.accumulate = true;
  }
  if (total_depth == 0) return;

  const int64_t block_depth = even_part(total_depth, kTermsBlockDepth - kRunCodes) + kRunCodes;
  BlockTerm block[PackedMatmul::kMostTerms];
  size_t count = 0;
  int64_t used = 0;
  const auto flush = [&]() HWY_ATTR {
    multiply_block(part.call.type, {block, count}, rows, columns.count, sums);
    sums.accumulate = true;
    count = 0;
    used = 0;
  };
  for (const PackedMatmul::Term& term : part.terms) {
    for (int64_t done = 0; done < part.depth(term);) {
      const int64_t room = (block_depth - used) / kQuad * kQuad;
      const int64_t rest = part.depth(term) - done;
      const Span depth{done, rest <= room ? rest : room / kRunCodes * kRunCodes};
      if (depth.count > 0) {
        float* const place = scratch + packed_floats(used, columns.count);
        block[count++] = {&term.left, depth,
                          dequantize_panels(part.weights(term), part.call, depth, columns, place)};
        used += hwy::DivCeil(depth.count, kQuad) * kQuad;
        done += depth.count;
      }
      if (depth.count < rest) flush();
    }
  }
  flush();
}

// At most kTermsBlockColumns. A 16-bit result is rounded once, so its sums wait in float32.
HWY_NOINLINE inline void multiply_many_rows(const ExpertRange& part, Span rows, Span columns) {
  const PackedMatmul& call = part.call;
  if (call.type == Type::kFloat32) {
    float* const y = static_cast<float*>(call.y) + part.y_index(rows.first, columns.first);
    return sum_terms(part, rows, columns, {y, call.y_stride});
  }
  constexpr int64_t kWaitingRows = 44 * kTileRows;
  HWY_ALIGN float sums[kWaitingRows * kTermsBlockColumns];
  const int64_t step = even_part(rows.count, kWaitingRows);
  for (int64_t first = rows.first; first < rows.end(); first += step) {
    const int64_t count = std::min(step, rows.end() - first);
    sum_terms(part, {first, count}, columns, {sums, columns.count});
    for (int64_t i = 0; i < count; ++i)
      narrow_elements(call.type, sums + i * columns.count, columns.count, call.y,
                      part.y_index(first + i, columns.first));
  }
}

}  // namespace peftrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
