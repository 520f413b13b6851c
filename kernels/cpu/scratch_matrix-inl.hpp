// Small float32 matrices in a thread's scratch memory. Their rows are aligned and padded, so that one is a
// matmul's right factor as it lies.
#if defined(PEFTRUN_SCRATCH_MATRIX_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PEFTRUN_SCRATCH_MATRIX_INL
#undef PEFTRUN_SCRATCH_MATRIX_INL
#else
#define PEFTRUN_SCRATCH_MATRIX_INL
#endif

#include <algorithm>

#include "kernels/cpu/panels-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace peftrun::kernels::HWY_NAMESPACE {

struct ScratchMatrix {
  float* data;
  int64_t stride;

  float* operator[](int64_t row) const { return data + row * stride; }
  ScratchMatrix from(int64_t row) const { return {data + row * stride, stride}; }
  Matrix left() const { return {data, stride}; }
  Matrix transposed() const { return left().transposed(); }
  Panels right() const { return {data, stride, kPanelColumns}; }
  Destination set(float scale = 1) const { return {data, stride, scale}; }
  Destination add(float scale = 1) const { return {data, stride, scale, /*accumulate=*/true}; }
  void clear(int64_t rows) const { std::fill_n(data, rows * stride, 0.0F); }
};

// Hands out scratch memory in cache lines. Without memory, it only counts.
class ScratchArena {
 public:
  explicit ScratchArena(float* memory = nullptr) : memory_(memory) {}

  float* floats(int64_t count) {
    float* const start = memory_ == nullptr ? nullptr : memory_ + used_;
    used_ += hwy::DivCeil(count, kLineFloats) * kLineFloats;
    return start;
  }
  // An odd number of lines puts a column's elements in different sets of the cache.
  ScratchMatrix matrix(int64_t rows, int64_t columns) {
    const int64_t stride = (hwy::DivCeil(columns, kLineFloats) | 1) * kLineFloats;
    return {floats(rows * stride), stride};
  }
  int64_t used() const { return used_; }

 private:
  static constexpr int64_t kLineFloats = 16;

  float* memory_;
  int64_t used_ = 0;
};

// What a matmul may skip. A triangular factor must hold its zeros; a skipped result is left undefined.
enum class Triangle { kNone, kLowerLeft, kUpperLeft, kLowerResult };

// A panel of `right` stays in the first cache while the rows of `left` pass it.
inline void multiply_small(const Matrix& left, const Panels& right, const Destination& result, int64_t rows,
                           int64_t columns, int64_t depth, Triangle triangle = Triangle::kNone) {
  for (int64_t column = 0; column < columns; column += kPanelColumns) {
    for (int64_t row = triangle == Triangle::kLowerResult ? column : 0; row < rows; row += kTileRows) {
      const int64_t begin = triangle == Triangle::kUpperLeft ? row : 0;
      const int64_t end = triangle == Triangle::kLowerLeft ? std::min(row + kTileRows, depth) : depth;
      multiply_fitting_tile(left.from(row, begin), right.from(begin, column), result.from(row, column),
                            rows - row, columns - column, end - begin);
    }
  }
}

HWY_INLINE float row_dot(const float* a, const float* b, int64_t count) {
  Floats sums = splat(0);
  for_each_vector(count, [&](auto at) PEFTRUN_INLINE { sums = hn::MulAdd(at.load(a), at.load(b), sums); });
  return hn::ReduceSum(kFloats, sums);
}

HWY_INLINE void scale_row(float* row, float factor, int64_t count) {
  for_each_vector(count,
                  [&](auto at) PEFTRUN_INLINE { at.store(hn::Mul(at.load(row), splat(factor)), row); });
}

HWY_INLINE void add_to_row(float* row, const float* added, float factor, int64_t count) {
  for_each_vector(count, [&](auto at) PEFTRUN_INLINE {
    at.store(hn::MulAdd(at.load(added), splat(factor), at.load(row)), row);
  });
}

// The rows of a call's array, from element `start` on.
struct StoredRows {
  Type type;
  int64_t start;
  int64_t stride;
  int64_t rows;
  int64_t columns;

  void load(const void* array, const ScratchMatrix& to) const {
    if (type == Type::kFloat32)
      return copy(static_cast<const float*>(array) + start, stride, to.data, to.stride);
    if (type == Type::kBFloat16)
      return copy(static_cast<const hwy::bfloat16_t*>(array) + start, stride, to.data, to.stride);
    copy(static_cast<const hwy::float16_t*>(array) + start, stride, to.data, to.stride);
  }
  void store(const ScratchMatrix& from, void* array) const {
    if (type == Type::kFloat32)
      return copy(from.data, from.stride, static_cast<float*>(array) + start, stride);
    if (type == Type::kBFloat16)
      return copy(from.data, from.stride, static_cast<hwy::bfloat16_t*>(array) + start, stride);
    copy(from.data, from.stride, static_cast<hwy::float16_t*>(array) + start, stride);
  }

 private:
  template <class From, class To>
  void copy(const From* from, int64_t from_stride, To* to, int64_t to_stride) const {
    constexpr int64_t kRowsAhead = 4;  // The processor does not foresee short pieces of distant rows.
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t later = std::min(row + kRowsAhead, rows - 1);
      for_each_vector(columns, [&](auto at) PEFTRUN_INLINE {
        hwy::Prefetch(from + later * from_stride + at.column);
        hwy::Prefetch(to + later * to_stride + at.column);
        at.store(at.load(from + row * from_stride), to + row * to_stride);
      });
    }
  }
};

}  // namespace peftrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
