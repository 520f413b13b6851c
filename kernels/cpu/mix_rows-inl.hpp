// Mixing the experts' outputs, over tokens [begin, end).
#if defined(PEFTRUN_MIX_ROWS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PEFTRUN_MIX_ROWS_INL
#undef PEFTRUN_MIX_ROWS_INL
#else
#define PEFTRUN_MIX_ROWS_INL
#endif

#include "kernels/api/mix_rows.hpp"
#include "kernels/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace peftrun::kernels::HWY_NAMESPACE {

template <class T>
void compute(const MixRows call, int64_t begin, int64_t end) {
  for (int64_t row = begin; row < end; ++row) {
    for_each_vector(call.width, [&](auto at) PEFTRUN_INLINE {
      Floats sum = splat(0);
      for (int64_t choice = row * call.top_k; choice < (row + 1) * call.top_k; ++choice) {
        if (call.places[choice] < 0) continue;
        const T* x = static_cast<const T*>(call.x) + call.places[choice] * call.width;
        sum = hn::MulAdd(at.load(x), splat(call.weights == nullptr ? 1 : call.weights[choice]), sum);
      }
      at.store(sum, static_cast<T*>(call.y) + row * call.width);
    });
  }
}

template <class T>
void compute(const MixRowsBackward call, int64_t begin, int64_t end) {
  for (int64_t choice = begin * call.top_k; choice < end * call.top_k; ++choice) {
    const T* y_grad = static_cast<const T*>(call.y_grad) + choice / call.top_k * call.width;
    const int64_t start = call.places[choice] * call.width;
    const Floats weight = splat(call.weights[choice]);
    Floats dot = splat(0);
    for_each_vector(start < 0 ? 0 : call.width, [&](auto at) PEFTRUN_INLINE {
      const Floats grad = at.load(y_grad);
      dot = hn::MulAdd(grad, at.load(static_cast<const T*>(call.x) + start), dot);
      at.store(hn::Mul(grad, weight), static_cast<T*>(call.x_grad) + start);
    });
    call.weights_grad[choice] = hn::ReduceSum(kFloats, dot);
  }
}

}  // namespace peftrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
