// DoRA's scales, its combine, and that one's gradient.
#if defined(PEFTRUN_SCALE_COLUMNS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PEFTRUN_SCALE_COLUMNS_INL
#undef PEFTRUN_SCALE_COLUMNS_INL
#else
#define PEFTRUN_SCALE_COLUMNS_INL
#endif

#include <algorithm>
#include <cmath>

#include "kernels/api/dora_scales.hpp"
#include "kernels/api/scale_columns.hpp"
#include "kernels/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace peftrun::kernels::HWY_NAMESPACE {

// Over the rows [begin, end) of all experts' weights.
template <class T>
void compute(const DoraScales call, int64_t begin, int64_t end) {
  for (int64_t item = begin; item < end; ++item) {
    const int64_t expert = item / call.width;
    const int64_t row = item % call.width;
    const T* paired = static_cast<const T*>(call.paired) + expert * call.rank * call.width + row;
    const float* b = call.b + expert * call.b_stride + row * call.rank;
    float added = 0;
    for (int64_t r = 0; r < call.rank; ++r)
      added += hwy::ConvertScalarTo<float>(paired[r * call.width]) * b[r];
    const float norm = std::sqrt(std::max(call.base_squares[item] + added, kSmallestDoraSquare));
    call.norms[item] = norm;
    call.scales[item] = call.magnitudes[expert * call.magnitude_stride + row] / norm + kLeastDoraScale;
    call.scaled_norms[item] = call.scales[item] * norm;
  }
}

// Over rows [begin, end).
template <class T>
void compute(const ScaleColumns call, int64_t begin, int64_t end) {
  for (int64_t row = begin; row < end; ++row) {
    T* y = static_cast<T*>(call.y) + row * call.stride;
    T* unscaled = call.unscaled == nullptr ? nullptr : static_cast<T*>(call.unscaled) + row * call.width;
    for_each_vector(call.width, [&](auto at) PEFTRUN_INLINE {
      const Floats value = at.load(y);
      if (unscaled != nullptr) at.store(value, unscaled);
      at.store(hn::Mul(value, at.load(call.scale)), y);
    });
  }
}

// The gradient is cut into tiles of kScaleGradRows by this many columns, whose sums stay in the nearest
// cache.
constexpr int64_t kScaleGradColumns = 2048;

// Over tiles [begin, end), numbered row by row.
template <class T>
void compute(const ScaleColumnsBackward call, int64_t begin, int64_t end) {
  const int64_t tiles_across = hwy::DivCeil(call.width, kScaleGradColumns);
  for (int64_t tile = begin; tile < end; ++tile) {
    const int64_t part = tile / tiles_across;
    const int64_t column = tile % tiles_across * kScaleGradColumns;
    const int64_t width = std::min(kScaleGradColumns, call.width - column);
    float* sums = call.scale_grad_parts + part * call.width + column;
    std::fill_n(sums, width, 0.0F);
    const int64_t end_row = std::min((part + 1) * kScaleGradRows, call.rows);
    for (int64_t row = part * kScaleGradRows; row < end_row; ++row) {
      const T* y_grad = static_cast<const T*>(call.y_grad) + row * call.stride + column;
      const T* unscaled = static_cast<const T*>(call.unscaled) + row * call.width + column;
      T* unscaled_grad = static_cast<T*>(call.unscaled_grad) + row * call.stride + column;
      for_each_vector(width, [&](auto at) PEFTRUN_INLINE {
        const Floats grad = at.load(y_grad);
        at.store(hn::MulAdd(grad, at.load(unscaled), at.load(sums)), sums);
        at.store(hn::Mul(grad, at.load(call.scale + column)), unscaled_grad);
      });
    }
  }
}

}  // namespace peftrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
