// Dequantizes part of a matrix into a thread's scratch memory, for a matmul or for Unpack.
#if defined(PEFTRUN_UNPACK_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PEFTRUN_UNPACK_INL
#undef PEFTRUN_UNPACK_INL
#else
#define PEFTRUN_UNPACK_INL
#endif

#include <algorithm>
#include <span>

#include "kernels/cpu/groupwise-inl.hpp"
#include "kernels/cpu/parallel.hpp"
#include "kernels/cpu/stored_weights-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace peftrun::kernels::HWY_NAMESPACE {

// The processor does not foresee short pieces of distant rows.
constexpr int64_t kDequantizeRowsAhead = 16;

HWY_NOINLINE inline void dequantize_four_bit(const PackedMatrix matrix, Span rows, Span columns,
                                             const FloatPlaces to) {
  const NibbleLevels& levels = levels_of(matrix.book);
  const NibbleTable<true> table(levels);
  const auto* codes = static_cast<const uint8_t*>(matrix.codes);
  for (int64_t row = 0; row < rows.count; ++row) {
    const uint64_t start = (rows.first + row) * matrix.columns + columns.first;
    const uint8_t* const later = codes + kDequantizeRowsAhead * matrix.columns / 2;
    int64_t column = 0;
    for (; start % kRunCodes == 0 && column + kRunCodes <= columns.count; column += kRunCodes) {
      const uint64_t at = start + column;
      const Floats scale = splat(block_scale(matrix, at / kCodeBlock));
      const FloatPlaces run{to.at(row, column), 0, to.panel_stride};
      hwy::Prefetch(later + at / 2);
      table.look_up(codes + at / 2, [&](int64_t i, Floats values)
                                        PEFTRUN_INLINE { run.store(hn::Mul(values, scale), 0, i * kLanes); });
    }
    for (; column < columns.count; ++column) {
      const uint64_t at = start + column;
      if (column % kLanes == 0) to.store(splat(0), row, column);
      *to.at(row, column) = levels.values[at % 2 == 0 ? codes[at / 2] / 16 : codes[at / 2] % 16] *
                            block_scale(matrix, at / kCodeBlock);
    }
  }
}

// Dense floats, or int8 codes.
template <class S>
HWY_NOINLINE void dequantize_elements(const PackedMatrix matrix, const S* stored, Span rows, Span columns,
                                      const FloatPlaces to) {
  for (int64_t row = 0; row < rows.count; ++row) {
    const S* const from = stored + (rows.first + row) * matrix.columns + columns.first;
    const S* const later = from + kDequantizeRowsAhead * matrix.columns;
    constexpr bool kIsInt8 = std::is_same_v<S, int8_t>;
    const Floats step =
        splat(kIsInt8 ? static_cast<const float*>(matrix.scales)[rows.first + row] * (1.0F / 127) : 1);
    for_each_vector(columns.count, [&](auto at) PEFTRUN_INLINE {
      hwy::Prefetch(later + at.column);
      to.store(kIsInt8 ? hn::Mul(at.load(from), step) : at.load(from), row, at.column);
    });
  }
}

template <class T>
HWY_NOINLINE void scale_and_round(const PackedMatrix& matrix, Span rows, int64_t columns,
                                  const FloatPlaces to) {
  for (int64_t row = 0; row < rows.count; ++row) {
    const Floats factor = splat(row_factor(matrix, rows.first + row));
    for (int64_t column = 0; column < columns; column += kLanes)
      to.store(widen(narrow<T>(hn::Mul(hn::Load(kFloats, to.at(row, column)), factor))), row, column);
  }
}

// The weights as a call of `type` reads them. The columns start on a multiple of kRunCodes. Rows are filled
// up to a whole vector, with values that mean nothing.
inline void dequantize(const PackedMatrix& matrix, Type type, Span rows, Span columns,
                       const FloatPlaces& to) {
  switch (matrix.encoding) {
    case Encoding::kDense:
      with_elements(matrix.stored_type, matrix.codes, [&](const auto* stored) PEFTRUN_INLINE {
        dequantize_elements(matrix, stored, rows, columns, to);
      });
      break;
    case Encoding::kFourBit:
      dequantize_four_bit(matrix, rows, columns, to);
      break;
    case Encoding::kInt8:
      dequantize_elements(matrix, static_cast<const int8_t*>(matrix.codes), rows, columns, to);
      break;
    case Encoding::kGroupwise:
      dequantize_groupwise(matrix, rows, columns, to);
  }
  if (is_read_as_stored(matrix, type) || (type == Type::kFloat32 && !is_scaled(matrix))) return;
  with_elements(type, static_cast<void*>(nullptr), [&]<class T>(T* /*elements*/) PEFTRUN_INLINE {
    scale_and_round<T>(matrix, rows, columns.count, to);
  });
}

// The items are tiles that fit the first cache, row by row.
inline void unpack_piece(Type type, const Unpack::Piece& piece) {
  constexpr int64_t kRows = 4;
  constexpr int64_t kColumns = 1024;
  const PackedMatrix& matrix = piece.matrix;
  const int64_t across = hwy::DivCeil(matrix.columns, kColumns);
  const auto unpack_tiles = [&](int64_t begin, int64_t end) HWY_ATTR {
    HWY_ALIGN float tile[kRows * kColumns];
    for (int64_t item = begin; item < end; ++item) {
      const int64_t row = item / across * kRows;
      const int64_t column = item % across * kColumns;
      const Span rows{row, std::min(kRows, matrix.rows - row)};
      const Span columns{column, std::min(kColumns, matrix.columns - column)};
      dequantize(matrix, Type::kFloat32, rows, columns, {tile, kColumns});
      for (int64_t i = 0; i < rows.count; ++i)
        narrow_elements(type, tile + i * kColumns, columns.count, piece.weights,
                        (row + i) * piece.stride + column);
    }
  };
  parallel_for(hwy::DivCeil(matrix.rows, kRows) * across,
               std::min(kRows, matrix.rows) * std::min(kColumns, matrix.columns), unpack_tiles);
}

inline void unpack(const Unpack& call) {
  for (Unpack::Piece piece : std::span(call.pieces, call.count)) {
    PackedMatrix& matrix = piece.matrix;
    // A norm's weight is a column, which is far faster to read as a row.
    if (matrix.encoding == Encoding::kDense && matrix.columns == 1 && piece.stride == 1 &&
        matrix.row_scales == nullptr)
      std::swap(matrix.rows, matrix.columns);
    unpack_piece(call.type, piece);
  }
}

}  // namespace peftrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
