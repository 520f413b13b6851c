// Reading and writing residual streams, over tokens [begin, end).
#if defined(PEFTRUN_STREAMS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PEFTRUN_STREAMS_INL
#undef PEFTRUN_STREAMS_INL
#else
#define PEFTRUN_STREAMS_INL
#endif

#include "kernels/api/streams.hpp"
#include "kernels/cpu/curves-inl.hpp"
#include "kernels/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace peftrun::kernels::HWY_NAMESPACE {

template <class T>
void compute(const MixStreams call, int64_t begin, int64_t end) {
  const Floats share = splat(1 / static_cast<float>(call.streams));
  for (int64_t row = begin; row < end; ++row) {
    const T* x = static_cast<const T*>(call.x) + row * call.streams * call.width;
    const T* gates = static_cast<const T*>(call.gates) + row * call.streams * call.width;
    for_each_vector(call.width, [&](auto at) PEFTRUN_INLINE {
      Floats sum = splat(0);
      for (int64_t start = 0; start < call.streams * call.width; start += call.width)
        sum = hn::MulAdd(sigmoid(at.load(gates + start)).value, at.load(x + start), sum);
      at.store(hn::Mul(sum, share), static_cast<T*>(call.y) + row * call.width);
    });
  }
}

template <class T>
void compute(const MixStreamsBackward call, int64_t begin, int64_t end) {
  const Floats share = splat(1 / static_cast<float>(call.streams));
  for (int64_t stream = begin * call.streams; stream < end * call.streams; ++stream) {
    const int64_t start = stream * call.width;
    const T* y_grad = static_cast<const T*>(call.y_grad) + stream / call.streams * call.width;
    for_each_vector(call.width, [&](auto at) PEFTRUN_INLINE {
      const Sigmoid gate = sigmoid(at.load(static_cast<const T*>(call.gates) + start));
      const Floats x_grad = hn::Mul(hn::Mul(at.load(y_grad), share), gate.value);
      const Floats x = at.load(static_cast<const T*>(call.x) + start);
      at.store(x_grad, static_cast<T*>(call.x_grad) + start);
      at.store(hn::Mul(hn::Mul(x_grad, x), gate.complement), static_cast<T*>(call.gates_grad) + start);
    });
  }
}

template <class T>
void compute(const AddToStreams call, int64_t begin, int64_t end) {
  for (int64_t stream = begin * call.streams; stream < end * call.streams; ++stream) {
    const T* x = static_cast<const T*>(call.x) + stream * call.width;
    const T* update = static_cast<const T*>(call.update) + stream / call.streams * call.width;
    const Floats weight = splat(call.weights[stream]);
    for_each_vector(call.width, [&](auto at) PEFTRUN_INLINE {
      at.store(hn::MulAdd(at.load(update), weight, at.load(x)),
               static_cast<T*>(call.y) + stream * call.width);
    });
  }
}

// The second walk over a token's gradient finds it in the cache.
template <class T>
void compute(const AddToStreamsBackward call, int64_t begin, int64_t end) {
  for (int64_t row = begin; row < end; ++row) {
    const T* y_grad = static_cast<const T*>(call.y_grad) + row * call.streams * call.width;
    const T* update = static_cast<const T*>(call.update) + row * call.width;
    const float* weights = call.weights + row * call.streams;
    for_each_vector(call.width, [&](auto at) PEFTRUN_INLINE {
      Floats sum = splat(0);
      for (int64_t stream = 0; stream < call.streams; ++stream)
        sum = hn::MulAdd(at.load(y_grad + stream * call.width), splat(weights[stream]), sum);
      at.store(sum, static_cast<T*>(call.update_grad) + row * call.width);
    });
    for (int64_t stream = 0; stream < call.streams; ++stream) {
      Floats dot = splat(0);
      for_each_vector(call.width, [&](auto at) PEFTRUN_INLINE {
        dot = hn::MulAdd(at.load(y_grad + stream * call.width), at.load(update), dot);
      });
      call.weights_grad[row * call.streams + stream] = hn::ReduceSum(kFloats, dot);
    }
  }
}

}  // namespace peftrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
