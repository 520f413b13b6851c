// RMSNorm, LayerNorm and their gradients, over rows [begin, end).
#if defined(PEFTRUN_NORM_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PEFTRUN_NORM_INL
#undef PEFTRUN_NORM_INL
#else
#define PEFTRUN_NORM_INL
#endif

#include <cmath>

#include "kernels/api/norm.hpp"
#include "kernels/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace peftrun::kernels::HWY_NAMESPACE {

// Sets `mean`, and returns the squares of the distances from it, whose lanes are still to be summed.
template <class T>
HWY_INLINE Floats centred_squares(const T* s, int64_t width, float& mean) {
  Floats sum = splat(0);
  for_each_vector(width, [&](auto at) PEFTRUN_INLINE { sum = hn::Add(sum, at.load(s)); });
  mean = hn::ReduceSum(kFloats, sum) / static_cast<float>(width);
  Floats squares = splat(0);
  for_each_vector(width, [&](auto at) PEFTRUN_INLINE {
    const Floats distance = at.fill_spare_lanes(hn::Sub(at.load(s), splat(mean)), 0);
    squares = hn::MulAdd(distance, distance, squares);
  });
  return squares;
}

template <class T>
void compute(const Norm call, int64_t begin, int64_t end) {
  const T* bias = static_cast<const T*>(call.bias);
  for (int64_t row = begin; row < end; ++row) {
    const int64_t start = row * call.width;
    const T* weight = static_cast<const T*>(call.weight) + row % call.groups * call.width;
    const T* s = static_cast<const T*>(call.x) + start;
    Floats squares = splat(0);
    if (call.residual == nullptr) {
      for_each_vector(call.width, [&](auto at) PEFTRUN_INLINE {
        const Floats value = at.load(s);
        squares = hn::MulAdd(value, value, squares);
      });
    } else {
      const T* residual = static_cast<const T*>(call.residual) + start;
      T* sum = static_cast<T*>(call.sum) + start;
      for_each_vector(call.width, [&](auto at) PEFTRUN_INLINE {
        const Floats value = hn::Add(at.load(s), at.load(residual));
        at.store(value, sum);
        const Floats rounded = widen(narrow<T>(value));
        squares = hn::MulAdd(rounded, rounded, squares);
      });
      s = sum;
    }
    if (call.mean != nullptr) squares = centred_squares(s, call.width, call.mean[row]);
    const Floats mean = splat(call.mean == nullptr ? 0 : call.mean[row]);
    const float mean_square = hn::ReduceSum(kFloats, squares) / static_cast<float>(call.width);
    call.inverse_rms[row] = 1 / std::sqrt(mean_square + call.epsilon);

    const Floats inverse_rms = splat(call.inverse_rms[row]);
    T* y = static_cast<T*>(call.y) + start;
    for_each_vector(call.width, [&](auto at) PEFTRUN_INLINE {
      const Floats n = hn::Mul(hn::Sub(at.load(s), mean), inverse_rms);
      at.store(hn::MulAdd(n, hn::Add(at.load(weight), splat(call.weight_offset)),
                          bias == nullptr ? splat(0) : at.load(bias)),
               y);
    });
  }
}

// With g = y_grad * weight and n = (s - m) * inverse_rms, the gradient through y is (g - n mean(g n)) *
// inverse_rms. LayerNorm also takes mean(g) from g.
template <class T>
void compute(const NormBackward call, int64_t begin, int64_t end) {
  const auto width = static_cast<float>(call.width);
  for (int64_t row = begin; row < end; ++row) {
    const int64_t start = row * call.width;
    const T* weight = static_cast<const T*>(call.weight) + row % call.groups * call.width;
    const T* y_grad = static_cast<const T*>(call.y_grad) + start;
    const T* s = static_cast<const T*>(call.sum) + start;
    const Floats inverse_rms = splat(call.inverse_rms[row]);
    const Floats mean = splat(call.mean == nullptr ? 0 : call.mean[row]);
    const auto g = [&](auto at) PEFTRUN_INLINE {
      return hn::Mul(at.load(y_grad), hn::Add(at.load(weight), splat(call.weight_offset)));
    };
    const auto n = [&](auto at) PEFTRUN_INLINE { return hn::Mul(hn::Sub(at.load(s), mean), inverse_rms); };

    Floats dot = splat(0);
    Floats sum = splat(0);
    for_each_vector(call.width, [&](auto at) PEFTRUN_INLINE {
      dot = hn::MulAdd(g(at), n(at), dot);
      sum = hn::Add(sum, g(at));
    });
    const Floats mean_gn = splat(hn::ReduceSum(kFloats, dot) / width);
    const Floats mean_g = splat(call.mean == nullptr ? 0 : hn::ReduceSum(kFloats, sum) / width);

    const T* sum_grad = call.sum_grad == nullptr ? nullptr : static_cast<const T*>(call.sum_grad) + start;
    T* x_grad = static_cast<T*>(call.x_grad) + start;
    for_each_vector(call.width, [&](auto at) PEFTRUN_INLINE {
      const Floats centred = hn::NegMulAdd(n(at), mean_gn, hn::Sub(g(at), mean_g));
      at.store(hn::MulAdd(centred, inverse_rms, sum_grad == nullptr ? splat(0) : at.load(sum_grad)), x_grad);
    });
  }
}

}  // namespace peftrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
