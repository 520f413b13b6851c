// The gated convolution and its gradient, over rows [begin, end). Nearby rows come from the cache.
#if defined(PEFTRUN_GATED_CONVOLUTION_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PEFTRUN_GATED_CONVOLUTION_INL
#undef PEFTRUN_GATED_CONVOLUTION_INL
#else
#define PEFTRUN_GATED_CONVOLUTION_INL
#endif

#include <algorithm>

#include "kernels/api/gated_convolution.hpp"
#include "kernels/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace peftrun::kernels::HWY_NAMESPACE {

// What C multiplies. `x` points at a row, which reads `taps` rows, itself included.
template <class T, class Place>
HWY_INLINE Floats gated_sum(Place at, const T* x, const GatedConvolutionInputs& in, int64_t width,
                            int64_t taps) {
  Floats sum = in.bias == nullptr ? splat(0) : at.load(in.bias);
  for (int64_t back = 0; back < taps; ++back) {
    const T* const row = x - back * 3 * width;
    sum = hn::MulAdd(hn::Mul(at.load(row), at.load(row + 2 * width)), at.load(in.weight + back * width), sum);
  }
  return sum;
}

template <class T>
void compute(const GatedConvolve call, int64_t begin, int64_t end) {
  const int64_t width = call.width;
  RowPositions positions(call.in.boundaries, call.in.sequences, begin);
  for (int64_t row = begin; row < end; ++row) {
    const int64_t taps = std::min(call.in.taps, positions.of(row) + 1);
    const T* const x = static_cast<const T*>(call.in.x) + row * 3 * width;
    T* const y = static_cast<T*>(call.y) + row * width;
    for_each_vector(width, [&](auto at) PEFTRUN_INLINE {
      at.store(hn::Mul(at.load(x + width), gated_sum(at, x, call.in, width, taps)), y);
    });
  }
}

template <class T>
void compute(const GatedConvolveBackward call, int64_t begin, int64_t end) {
  const int64_t width = call.width;
  RowPositions positions(call.in.boundaries, call.in.sequences, begin);
  for (int64_t row = begin; row < end; ++row) {
    const int64_t taps = std::min(call.in.taps, positions.of(row) + 1);
    const int64_t readers = std::min(call.in.taps, positions.sequence_end() - row);
    const T* const x = static_cast<const T*>(call.in.x) + row * 3 * width;
    const T* const y_grad = static_cast<const T*>(call.y_grad) + row * width;
    T* const x_grad = static_cast<T*>(call.x_grad) + row * 3 * width;
    for_each_vector(width, [&](auto at) PEFTRUN_INLINE {
      Floats product_grad = splat(0);  // Of B * u.
      for (int64_t ahead = 0; ahead < readers; ++ahead) {
        const Floats sum_grad =
            hn::Mul(at.load(y_grad + ahead * width), at.load(x + (3 * ahead + 1) * width));
        product_grad = hn::MulAdd(sum_grad, at.load(call.in.weight + ahead * width), product_grad);
      }
      at.store(hn::Mul(product_grad, at.load(x + 2 * width)), x_grad);
      at.store(hn::Mul(at.load(y_grad), gated_sum(at, x, call.in, width, taps)), x_grad + width);
      at.store(hn::Mul(product_grad, at.load(x)), x_grad + 2 * width);
    });
  }
}

}  // namespace peftrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
