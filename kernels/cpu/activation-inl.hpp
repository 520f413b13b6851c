// The activation between an MLP's layers, over rows [begin, end).
#if defined(PEFTRUN_ACTIVATION_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PEFTRUN_ACTIVATION_INL
#undef PEFTRUN_ACTIVATION_INL
#else
#define PEFTRUN_ACTIVATION_INL
#endif

#include <algorithm>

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

HWY_INLINE Curve xielu_curve(Floats x, const XieluCoefficients& c) {
  const auto is_positive = hn::Gt(x, splat(0));
  const Floats decay = exp_of_nonpositive(hn::Min(x, splat(std::min(c.epsilon, 0.0F))));
  const Floats grown = hn::Mul(x, splat(c.positive));
  const Floats below = hn::Mul(hn::Sub(hn::Sub(decay, splat(1)), x), splat(c.negative));
  const Floats below_derivative =
      hn::Mul(hn::Sub(hn::IfThenElseZero(hn::Lt(x, splat(c.epsilon)), decay), splat(1)), splat(c.negative));
  return {hn::MulAdd(x, splat(c.beta), hn::IfThenElse(is_positive, hn::Mul(grown, x), below)),
          hn::Add(splat(c.beta), hn::IfThenElse(is_positive, hn::Add(grown, grown), below_derivative))};
}

template <class T>
void compute(const Xielu call, int64_t begin, int64_t end) {
  const XieluCoefficients coefficients = *call.coefficients;
  const int64_t first = begin * call.width;
  for_each_vector((end - begin) * call.width, [&](auto at) PEFTRUN_INLINE {
    at.store(xielu_curve(at.load(static_cast<const T*>(call.x) + first), coefficients).value,
             static_cast<T*>(call.y) + first);
  });
}

template <class T>
void compute(const XieluBackward call, int64_t begin, int64_t end) {
  const XieluCoefficients coefficients = *call.coefficients;
  const int64_t first = begin * call.width;
  for_each_vector((end - begin) * call.width, [&](auto at) PEFTRUN_INLINE {
    const Curve f = xielu_curve(at.load(static_cast<const T*>(call.x) + first), coefficients);
    at.store(hn::Mul(at.load(static_cast<const T*>(call.y_grad) + first), f.derivative),
             static_cast<T*>(call.x_grad) + first);
  });
}

// Some gates and ups, which a row holds in turn, side by side.
template <class T>
struct SplitPairs {
  static constexpr int64_t kMost = 256;
  T gates[kMost];
  T ups[kMost];

  void split(const T* pairs, int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      gates[i] = pairs[2 * i];
      ups[i] = pairs[2 * i + 1];
    }
  }
  void join(T* pairs, int64_t count) const {
    for (int64_t i = 0; i < count; ++i) {
      pairs[2 * i] = gates[i];
      pairs[2 * i + 1] = ups[i];
    }
  }
};

// The two factors, each with its derivative.
struct SwigluFactors {
  Curve gate;
  Curve up;
};

HWY_INLINE SwigluFactors swiglu_factors(Floats gate, Floats up, SwigluClamp clamp) {
  const Floats limit = splat(clamp.limit);
  const auto is_gate_beyond = hn::Gt(gate, limit);
  const auto is_up_beyond = hn::Gt(hn::Abs(up), limit);
  const Floats g = hn::IfThenElse(is_gate_beyond, limit, gate);
  const Sigmoid s = sigmoid(hn::Mul(g, splat(clamp.alpha)));
  const Floats value = hn::Mul(g, s.value);
  return {{value, hn::IfThenZeroElse(is_gate_beyond,
                                     hn::MulAdd(hn::Mul(value, s.complement), splat(clamp.alpha), s.value))},
          {hn::Add(hn::IfThenElse(is_up_beyond, hn::CopySign(limit, up), up), splat(1)),
           hn::IfThenZeroElse(is_up_beyond, splat(1))}};
}

template <class T>
void compute(const ClampedSwiglu call, int64_t begin, int64_t end) {
  SplitPairs<T> pairs;
  for (int64_t first = begin * call.width; first < end * call.width; first += pairs.kMost) {
    const int64_t count = std::min(pairs.kMost, end * call.width - first);
    pairs.split(static_cast<const T*>(call.x) + 2 * first, count);
    for_each_vector(count, [&](auto at) PEFTRUN_INLINE {
      const SwigluFactors f = swiglu_factors(at.load(pairs.gates), at.load(pairs.ups), call.clamp);
      at.store(hn::Mul(f.gate.value, f.up.value), static_cast<T*>(call.y) + first);
    });
  }
}

template <class T>
void compute(const ClampedSwigluBackward call, int64_t begin, int64_t end) {
  SplitPairs<T> pairs;
  for (int64_t first = begin * call.width; first < end * call.width; first += pairs.kMost) {
    const int64_t count = std::min(pairs.kMost, end * call.width - first);
    pairs.split(static_cast<const T*>(call.x) + 2 * first, count);
    for_each_vector(count, [&](auto at) PEFTRUN_INLINE {
      const Floats grad = at.load(static_cast<const T*>(call.y_grad) + first);
      const SwigluFactors f = swiglu_factors(at.load(pairs.gates), at.load(pairs.ups), call.clamp);
      at.store(hn::Mul(hn::Mul(grad, f.up.value), f.gate.derivative), pairs.gates);
      at.store(hn::Mul(hn::Mul(grad, f.gate.value), f.up.derivative), pairs.ups);
    });
    pairs.join(static_cast<T*>(call.x_grad) + 2 * first, count);
  }
}

}  // namespace peftrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
