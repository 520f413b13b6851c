// One thread's matmul. The right factor is copied into panels, which are read from start to end; the
// left one is read where it lies. A tile of the result stays in registers for the whole depth.
#if defined(PEFTRUN_PANELS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PEFTRUN_PANELS_INL
#undef PEFTRUN_PANELS_INL
#else
#define PEFTRUN_PANELS_INL
#endif

#include <hwy/cache_control.h>

#include <algorithm>

#include "kernels/cpu/matmul.hpp"
#include "kernels/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace peftrun::kernels::HWY_NAMESPACE {

// On Skylake this is as fast as MKL; other block sizes gained nothing.
// A tile's sums take 24 of 32 registers, or 12 of 16.
constexpr int64_t kPanelVectors = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 4 : 2;
constexpr int64_t kPanelColumns = kPanelVectors * kLanes;
constexpr int64_t kTileRows = 6;
constexpr int64_t kNarrowTileRows = 8;  // With one vector a row, six sums would wait for each other.
constexpr int64_t kShortTileRows = 4;

// The rows of the next tile. The last 7 or 8 make two short tiles, which waste less than two whole ones.
HWY_INLINE int64_t next_tile_rows(int64_t rows_left) {
  return rows_left > kTileRows && rows_left <= 2 * kShortTileRows ? kShortTileRows
                                                                  : std::min(rows_left, kTileRows);
}

// A matrix in strips of kPanelColumns, each [depth, pitch], with zeros up to a whole vector.
struct Panels {
  const float* data;
  int64_t pitch;
  int64_t panel_stride;

  // `column` starts a panel.
  Panels from(int64_t row, int64_t column) const {
    return {data + row * pitch + column / kPanelColumns * panel_stride, pitch, panel_stride};
  }
};

HWY_INLINE int64_t packed_floats(int64_t depth, int64_t columns) {
  return depth * hwy::DivCeil(columns, kPanelColumns) * kPanelColumns;
}

// Four floats from each of `first`, `first + stride`, and so on.
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_quads(Tag tag, const float* first, int64_t stride) {
  constexpr int64_t kQuads = hn::MaxLanes(Tag()) / 4;
  if constexpr (kQuads == 1) {
    return hn::LoadU(tag, first);
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(tag, load_quads(half, first + kQuads / 2 * stride, stride),
                       load_quads(half, first, stride));
  }
}

// Copies four rows of a vector's columns, from a matrix that is stored by columns.
HWY_INLINE void transpose_quads(const float* from, int64_t column_stride, float* to, int64_t pitch) {
  const auto quads = [&](int64_t column) PEFTRUN_INLINE {
    return load_quads(kFloats, from + column * column_stride, 4 * column_stride);
  };
  const Floats a = quads(0);
  const Floats b = quads(1);
  const Floats c = quads(2);
  const Floats d = quads(3);
  const Floats early_ac = hn::InterleaveLower(kFloats, a, c);
  const Floats early_bd = hn::InterleaveLower(kFloats, b, d);
  const Floats late_ac = hn::InterleaveUpper(kFloats, a, c);
  const Floats late_bd = hn::InterleaveUpper(kFloats, b, d);
  hn::Store(hn::InterleaveLower(kFloats, early_ac, early_bd), kFloats, to);
  hn::Store(hn::InterleaveUpper(kFloats, early_ac, early_bd), kFloats, to + pitch);
  hn::Store(hn::InterleaveLower(kFloats, late_ac, late_bd), kFloats, to + 2 * pitch);
  hn::Store(hn::InterleaveUpper(kFloats, late_ac, late_bd), kFloats, to + 3 * pitch);
}

// `scratch` is aligned for vectors, and has packed_floats().
inline Panels pack(const Matrix matrix, int64_t depth, int64_t columns, float* scratch) {
  constexpr int64_t kRowsAhead = 8;
  const int64_t pitch = std::min(kPanelColumns, hwy::DivCeil(columns, kLanes) * kLanes);
  const auto place = [=](int64_t row, uint64_t column) {
    return scratch + (column / kPanelColumns * depth + row) * pitch + column % kPanelColumns;
  };
  if (matrix.column_stride == 1) {
    for (int64_t row = 0; row < depth; ++row) {
      // The processor does not foresee short pieces of distant rows.
      const float* const later = matrix.from(std::min(row + kRowsAhead, depth - 1), 0).data;
      for_each_vector(columns, [&](auto at) PEFTRUN_INLINE {
        hwy::Prefetch(later + at.column);
        hn::Store(at.load(matrix.from(row, 0).data), kFloats, place(row, at.column));
      });
    }
    return {scratch, pitch, depth * pitch};
  }
  for (int64_t column = 0; column < columns; column += kLanes) {
    int64_t row = 0;
    for (; matrix.row_stride == 1 && column + kLanes <= columns && row + 4 <= depth; row += 4)
      transpose_quads(matrix.from(row, column).data, matrix.column_stride, place(row, column), pitch);
    for (; row < depth; ++row) {
      for (int64_t i = column; i < column + kLanes; ++i)
        *place(row, i) = i < columns ? *matrix.from(row, i).data : 0;
    }
  }
  return {scratch, pitch, depth * pitch};
}

// A tile of the result, in registers.
template <int64_t kRows, int64_t kVectors>
class TileSums {
 public:
  // Only the first `rows` are stored.
  HWY_INLINE TileSums(const Destination& result, int64_t rows) {
    HWY_UNROLL(8)
    for (int64_t row = 0; row < kRows; ++row) {
      HWY_UNROLL(4)
      for (int64_t i = 0; i < kVectors; ++i) {
        sums_[row][i] = hn::Zero(kFloats);
        hwy::Prefetch(result.from(std::min(row, rows - 1), i * kLanes).data);
      }
    }
  }

  // The values of a left row are `step` apart. Those of one more row, `ahead`, are brought to the second
  // cache meanwhile, unless the tile is so narrow that loads already set its pace.
  HWY_INLINE void add(const float* const* left_rows, const float* ahead, int64_t step, const Panels& right,
                      int64_t depth) {
    const int64_t pitch = right.pitch;
    const float* const end = right.data + depth * pitch;
    int64_t at = 0;
    for (const float* panel_row = right.data; panel_row != end; panel_row += pitch, at += step) {
      if constexpr (kVectors > 1) __builtin_prefetch(ahead + at, /*rw=*/0, /*locality=*/2);
      Floats factors[kVectors];
      HWY_UNROLL(4)
      for (int64_t i = 0; i < kVectors; ++i) factors[i] = hn::Load(kFloats, panel_row + i * kLanes);
      HWY_UNROLL(8)
      for (int64_t row = 0; row < kRows; ++row) {
        const Floats value = splat(left_rows[row][at]);
        HWY_UNROLL(4)
        for (int64_t i = 0; i < kVectors; ++i) sums_[row][i] = hn::MulAdd(value, factors[i], sums_[row][i]);
      }
    }
  }

  HWY_INLINE void store(const Destination to, int64_t rows, int64_t columns) const {
    const Floats scale = splat(to.scale);
    const auto put = [&](Floats sum, auto place, float* row) PEFTRUN_INLINE {
      place.store(to.accumulate ? hn::MulAdd(sum, scale, place.load(row)) : hn::Mul(sum, scale), row);
    };
    HWY_UNROLL(8)
    for (int64_t row = 0; row < kRows; ++row) {
      if (row >= rows) continue;
      HWY_UNROLL(4)
      for (int64_t i = 0; i < kVectors; ++i) {
        if (i + 1 < kVectors || columns >= kVectors * kLanes) {
          put(sums_[row][i], WholeVector{i * kLanes}, to.from(row, 0).data);
        } else {
          put(sums_[row][i], PartVector{i * kLanes, static_cast<size_t>(columns - i * kLanes)},
              to.from(row, 0).data);
        }
      }
    }
  }

 private:
  Floats sums_[kRows][kVectors];
};

// Rows past `rows` repeat the last one, and are not stored.
template <int64_t kRows, int64_t kVectors>
HWY_NOINLINE void multiply_tile(const Matrix& left, const Panels& right, const Destination& result,
                                int64_t rows, int64_t columns, int64_t depth, int64_t row_ahead = 0) {
  const float* left_rows[kRows];
  HWY_UNROLL(8)
  for (int64_t row = 0; row < kRows; ++row) left_rows[row] = left.from(std::min(row, rows - 1), 0).data;
  TileSums<kRows, kVectors> sums(result, rows);
  sums.add(left_rows, left.from(row_ahead, 0).data, left.column_stride, right, depth);
  sums.store(result, rows, columns);
}

// Takes the narrowest tile that covers `columns`, or else the widest.
template <int64_t kRows = kTileRows, int64_t kVectors = kPanelVectors>
HWY_INLINE void multiply_fitting_tile(const Matrix& left, const Panels& right, const Destination& result,
                                      int64_t rows, int64_t columns, int64_t depth, int64_t row_ahead = 0) {
  if constexpr (kVectors > 1) {
    if (columns <= (kVectors - 1) * kLanes)
      return multiply_fitting_tile<kRows, kVectors - 1>(left, right, result, rows, columns, depth, row_ahead);
  }
  multiply_tile<kRows, kVectors>(left, right, result, rows, columns, depth, row_ahead);
}

// A tile's rows of `left` stay in the first cache while the panels stream from the second. Each panel fetches
// a row of the next tile.
inline void multiply(const Matrix& left, const Panels& right, const Destination& result, int64_t rows,
                     int64_t columns, int64_t depth) {
  if (columns <= kLanes) {
    for (int64_t row = 0; row < rows; row += kNarrowTileRows)
      multiply_tile<kNarrowTileRows, 1>(left.from(row, 0), right, result.from(row, 0), rows - row, columns,
                                        depth);
    return;
  }
  for (int64_t row = 0, count = 0; row < rows; row += count) {
    count = next_tile_rows(rows - row);
    for (int64_t column = 0; column < columns; column += kPanelColumns) {
      const int64_t ahead = std::min(count + column / kPanelColumns % kTileRows, rows - row - 1);
      if (count > kShortTileRows) {
        multiply_fitting_tile(left.from(row, 0), right.from(0, column), result.from(row, column), count,
                              columns - column, depth, ahead);
      } else {
        multiply_fitting_tile<kShortTileRows>(left.from(row, 0), right.from(0, column),
                                              result.from(row, column), count, columns - column, depth,
                                              ahead);
      }
    }
  }
}

}  // namespace peftrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
