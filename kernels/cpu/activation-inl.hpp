// The activation between an MLP's layers, over rows [begin, end).
#if defined(PEFTRUN_ACTIVATION_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PEFTRUN_ACTIVATION_INL
#undef PEFTRUN_ACTIVATION_INL
#else
#define PEFTRUN_ACTIVATION_INL
#endif

#include "kernels/api/activation.hpp"
#include "kernels/cpu/curves-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace peftrun::kernels::HWY_NAMESPACE {

template <class T>
void compute(const Activate call, int64_t begin, int64_t end) {
  for (int64_t row = begin; row < end; ++row) {
    const T* x = static_cast<const T*>(call.x) + row * (call.gated ? 2 : 1) * call.width;
    T* y = static_cast<T*>(call.y) + row * call.width;
    for_each_vector(call.width, [&](auto at) PEFTRUN_INLINE {
      const Floats value = activated(at.load(x), call.activation).value;
      at.store(call.gated ? hn::Mul(value, at.load(x + call.width)) : value, y);
    });
  }
}

template <class T>
void compute(const ActivateBackward call, int64_t begin, int64_t end) {
  for (int64_t row = begin; row < end; ++row) {
    const int64_t start = row * (call.gated ? 2 : 1) * call.width;
    const T* y_grad = static_cast<const T*>(call.y_grad) + row * call.width;
    const T* x = static_cast<const T*>(call.x) + start;
    T* x_grad = static_cast<T*>(call.x_grad) + start;
    for_each_vector(call.width, [&](auto at) PEFTRUN_INLINE {
      Floats grad = at.load(y_grad);
      const Curve f = activated(at.load(x), call.activation);
      if (call.gated) {
        at.store(hn::Mul(grad, f.value), x_grad + call.width);
        grad = hn::Mul(grad, at.load(x + call.width));
      }
      at.store(hn::Mul(grad, f.derivative), x_grad);
    });
  }
}

}  // namespace peftrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
