// left Wᵀ for a few rows, as dot products along W's rows. 4-bit and dense weights go from memory to the sums
// in registers.
#if defined(PEFTRUN_FEW_ROWS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PEFTRUN_FEW_ROWS_INL
#undef PEFTRUN_FEW_ROWS_INL
#else
#define PEFTRUN_FEW_ROWS_INL
#endif

#include <algorithm>

#include "kernels/cpu/expert_range-inl.hpp"
#include "kernels/cpu/unpack-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace peftrun::kernels::HWY_NAMESPACE {

constexpr int64_t kMostDotRows = 8;  // With more, transposing W into panels pays.
constexpr int64_t kPassRows = 4;     // Left rows that share a reading of the weights.
constexpr int64_t kDotSums = 512;    // Outputs times rows, for which a left row is prepared once.
constexpr int64_t kDotDepth = 2048;

// Each reader adds the products of some columns of one of W's rows with each left row to that row's `sums`,
// whose lanes are added up later.
template <class S>
struct DenseDots {
  const S* weights;
  int64_t stride;

  template <int64_t kRows>
  HWY_INLINE void add(int64_t row, Span columns, const float* const* left, Floats (&sums)[kRows]) const {
    constexpr int64_t kRowsAhead = 2;
    constexpr int64_t kChains = kRows > 2 ? 2 : 4;  // Sums that do not wait for each other.
    const S* const from = weights + row * stride + columns.first;
    Floats chains[kChains][kRows];
    const auto add_vector = [&](auto at, Floats(&to)[kRows]) PEFTRUN_INLINE {
      const Floats values = at.load(from);
      HWY_UNROLL(4)
      for (int64_t i = 0; i < kRows; ++i) to[i] = hn::MulAdd(values, at.load(left[i]), to[i]);
    };
    int64_t column = 0;
    if (columns.count >= kChains * kLanes) {
      HWY_UNROLL(16)
      for (int64_t i = 0; i < kChains * kRows; ++i) chains[i / kRows][i % kRows] = splat(0);
      for (; column + kChains * kLanes <= columns.count; column += kChains * kLanes) {
        HWY_UNROLL(4)
        for (int64_t chain = 0; chain < kChains; ++chain) {
          if (chain * kLanes * sizeof(S) % 64 == 0)
            hwy::Prefetch(from + kRowsAhead * stride + column + chain * kLanes);
          add_vector(WholeVector{column + chain * kLanes}, chains[chain]);
        }
      }
      HWY_UNROLL(16)
      for (int64_t i = 0; i < kChains * kRows; ++i)
        sums[i % kRows] = hn::Add(sums[i % kRows], chains[i / kRows][i % kRows]);
    }
    for (; column + kLanes <= columns.count; column += kLanes) add_vector(WholeVector{column}, sums);
    if (column < columns.count)
      add_vector(PartVector{column, static_cast<size_t>(columns.count - column)}, sums);
  }
};

// Takes the vectors of one run after another. A run's scale multiplies its sum, and not each weight.
template <int64_t kRows>
class RunSums {
 public:
  HWY_INLINE RunSums(const float* const* left, int64_t column, Floats scale)
      : left_(left), column_(column), scale_(scale) {}

  HWY_INLINE void add(int64_t vector, Floats values, Floats (&sums)[kRows]) {
    HWY_UNROLL(4)
    for (int64_t i = 0; i < kRows; ++i) {
      const Floats x = hn::LoadU(kFloats, left_[i] + column_ + vector * kLanes);
      run_[i] = vector % kRunVectors == 0 ? hn::Mul(values, x) : hn::MulAdd(values, x, run_[i]);
      if ((vector + 1) % kRunVectors == 0) sums[i] = hn::MulAdd(run_[i], scale_, sums[i]);
    }
  }

 private:
  const float* const* left_;
  int64_t column_;
  Floats scale_;
  Floats run_[kRows]{};
};

constexpr int64_t kCodeRowsAhead = 8;

// The left rows are scrambled.
struct FourBitDots {
  PackedMatrix matrix;
  NibbleTable<true> table{levels_of(matrix.book)};

  static bool reads(const PackedMatrix& matrix, Type type) {
    return type == Type::kFloat32 && matrix.encoding == Encoding::kFourBit &&
           matrix.columns % kCodeBlock == 0;
  }

  template <int64_t kRows>
  HWY_INLINE void add(int64_t row, Span columns, const float* const* left, Floats (&sums)[kRows]) const {
    uint64_t block = static_cast<uint64_t>(row * matrix.columns + columns.first) / kCodeBlock;
    const uint8_t* codes = static_cast<const uint8_t*>(matrix.codes) + block * (kCodeBlock / 2);
    for (int64_t column = 0; column < columns.count; column += kCodeBlock, codes += kCodeBlock / 2, ++block) {
      hwy::Prefetch(codes + kCodeRowsAhead / 2 * matrix.columns);
      RunSums<kRows> runs(left, column, splat(block_scale(matrix, block)));
      table.look_up_scrambled(codes,
                              [&](int64_t i, Floats levels) PEFTRUN_INLINE { runs.add(i, levels, sums); });
    }
  }
};

// Unsigned integers, or else E2M1.
template <bool kIsInteger>
struct GroupwiseDots {
  static constexpr NibbleLevels kIntegers{{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}};
  static constexpr NibbleLevels kE2m1{{0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0F, -0.5, -1, -1.5, -2, -3, -4, -6}};

  PackedMatrix matrix;
  int64_t groups = matrix.groups_per_row();
  NibbleTable<false> table{kIsInteger ? kIntegers : kE2m1};

  static bool reads(const PackedMatrix& matrix) {
    return matrix.encoding == Encoding::kGroupwise &&
           matrix.code_type == (kIsInteger ? CodeType::kUint4 : CodeType::kE2m1) && matrix.group_rows == 1 &&
           matrix.column_groups == nullptr && matrix.columns % kRunCodes == 0 &&
           matrix.group_width % kRunCodes == 0;
  }

  template <int64_t kRows>
  HWY_INLINE void add(int64_t row, Span columns, const float* const* left, Floats (&sums)[kRows]) const {
    const uint8_t* codes =
        static_cast<const uint8_t*>(matrix.codes) + (row * matrix.columns + columns.first) / 2;
    int64_t group = columns.first / matrix.group_width;
    for (int64_t column = 0; column < columns.count; ++group) {
      const Floats scale = group_scale(matrix, row * groups + group);
      const Floats zero_point = kIsInteger ? group_zero_point(matrix, row * groups + group) : splat(0);
      const int64_t end = std::min((group + 1) * matrix.group_width - columns.first, columns.count);
      for (; column < end; column += kRunCodes, codes += kRunCodes / 2) {
        hwy::Prefetch(codes + kCodeRowsAhead / 2 * matrix.columns);
        RunSums<kRows> run(left, column, scale);
        table.look_up(codes, [&](int64_t i, Floats levels) PEFTRUN_INLINE {
          run.add(i, kIsInteger ? hn::Sub(levels, zero_point) : levels, sums);
        });
      }
    }
  }
};

// Some of a term's dot products.
struct DotTile {
  const float* const* left;  // [rows], each from the first of `columns`.
  int64_t rows;
  Span outputs;  // W's rows.
  Span columns;
  const float* factors;  // [outputs]
  Floats* sums;          // [outputs, rows]
};

template <int64_t kRows, class Reader>
HWY_NOINLINE void add_pass(const Reader& shared_reader, const DotTile tile, int64_t first_row) {
  const Reader reader = shared_reader;  // No store can change a copy, so it stays in registers.
  const float* left[kRows];
  std::copy_n(tile.left + first_row, kRows, left);
  for (int64_t output = 0; output < tile.outputs.count; ++output) {
    Floats sums[kRows];
    HWY_UNROLL(4)
    for (Floats& sum : sums) sum = splat(0);
    reader.add(tile.outputs.first + output, tile.columns, left, sums);
    HWY_UNROLL(4)
    for (int64_t i = 0; i < kRows; ++i) {
      Floats& total = tile.sums[output * tile.rows + first_row + i];
      total = hn::MulAdd(sums[i], splat(tile.factors[output]), total);
    }
  }
}

template <class Reader>
HWY_INLINE void add_passes(const Reader& reader, const DotTile& tile) {
  int64_t row = 0;
  for (; row + kPassRows <= tile.rows; row += kPassRows) add_pass<kPassRows>(reader, tile, row);
  if (tile.rows - row == 3) add_pass<3>(reader, tile, row);
  if (tile.rows - row == 2) add_pass<2>(reader, tile, row);
  if (tile.rows - row == 1) add_pass<1>(reader, tile, row);
}

// For the other encodings, and for weights that must be rounded to a 16-bit type.
inline void add_dequantized_dots(const PackedMatrix& matrix, Type type, const DotTile& tile) {
  constexpr int64_t kOutputs = 4;
  static constexpr float kOnes[kOutputs] = {1, 1, 1, 1};
  HWY_ALIGN float weights[kOutputs * kDotDepth];
  const int64_t stride = in_whole_vectors(tile.columns.count);
  for (int64_t done = 0; done < tile.outputs.count; done += kOutputs) {
    const int64_t count = std::min(kOutputs, tile.outputs.count - done);
    dequantize(matrix, type, {tile.outputs.first + done, count}, tile.columns, {weights, stride});
    add_passes(
        DenseDots<float>{weights, stride},
        {tile.left, tile.rows, {0, count}, {0, tile.columns.count}, kOnes, tile.sums + done * tile.rows});
  }
}

inline void add_dots(const PackedMatrix& matrix, Type type, const DotTile& tile) {
  using E2m1Dots = GroupwiseDots<false>;
  using Uint4Dots = GroupwiseDots<true>;
  if (type != Type::kFloat32 && !is_read_as_stored(matrix, type))
    return add_dequantized_dots(matrix, type, tile);
  if (FourBitDots::reads(matrix, type)) return add_passes(FourBitDots{matrix}, tile);
  if (E2m1Dots::reads(matrix)) return add_passes(E2m1Dots{matrix}, tile);
  if (Uint4Dots::reads(matrix)) return add_passes(Uint4Dots{matrix}, tile);
  if (matrix.encoding != Encoding::kDense) return add_dequantized_dots(matrix, type, tile);
  with_elements(matrix.stored_type, matrix.codes, [&]<class S>(const S* weights) PEFTRUN_INLINE {
    add_passes(DenseDots<S>{weights, matrix.columns}, tile);
  });
}

HWY_NOINLINE inline void multiply_few_rows(const ExpertRange& part, Span rows, Span columns) {
  const Type type = part.call.type;
  HWY_ALIGN float copies[kMostDotRows][kDotDepth + 160];  // Rows start in different sets of the cache.
  const float* left[kMostDotRows];
  Floats sums[kDotSums];
  float factors[kDotSums];
  const int64_t step = kDotSums / rows.count / kLanes * kLanes;
  for (int64_t first = columns.first; first < columns.end(); first += step) {
    const Span outputs{first, std::min(step, columns.end() - first)};
    for (int64_t i = 0; i < outputs.count * rows.count; ++i) sums[i] = splat(0);
    for (const PackedMatmul::Term& term : part.terms) {
      const PackedMatrix matrix = part.weights(term);
      for (int64_t i = 0; i < outputs.count; ++i) factors[i] = row_factor(matrix, first + i);
      for (int64_t done = 0; done < matrix.columns; done += kDotDepth) {
        const int64_t depth = std::min(kDotDepth, matrix.columns - done);
        for (int64_t i = 0; i < rows.count; ++i) {
          left[i] = float_row(type, term.left, rows.first + i, done, depth, copies[i]);
          if (FourBitDots::reads(matrix, type)) left[i] = scramble(left[i], depth, copies[i]);
        }
        add_dots(matrix, type, {left, rows.count, outputs, {done, depth}, factors, sums});
      }
    }
    float bias[kDotSums];
    float results[kDotSums];
    part.read_bias(outputs, bias);
    for (int64_t row = 0; row < rows.count; ++row) {
      for (int64_t i = 0; i < outputs.count; ++i)
        results[i] = hn::ReduceSum(kFloats, sums[i * rows.count + row]) + bias[i];
      narrow_elements(type, results, outputs.count, part.call.y, part.y_index(rows.first + row, first));
    }
  }
}

}  // namespace peftrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
