// Functions of one number, each with its derivative.
#if defined(PEFTRUN_CURVES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PEFTRUN_CURVES_INL
#undef PEFTRUN_CURVES_INL
#else
#define PEFTRUN_CURVES_INL
#endif

#include "kernels/activations.hpp"
#include "kernels/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace peftrun::kernels::HWY_NAMESPACE {

struct Sigmoid {
  Floats value;
  Floats complement;  // 1 - value, without cancellation.
};

HWY_INLINE Sigmoid sigmoid(Floats x) {
  const Floats decay = exp_of_nonpositive(hn::Neg(hn::Abs(x)));
  const Floats larger = hn::Div(splat(1), hn::Add(splat(1), decay));
  const Floats smaller = hn::Mul(decay, larger);
  return {hn::IfNegativeThenElse(x, smaller, larger), hn::IfNegativeThenElse(x, larger, smaller)};
}

struct Curve {
  Floats value;
  Floats derivative;
};

// cap tanh(x / cap), or x for a cap of 0.
HWY_INLINE Curve capped(Floats x, float cap) {
  if (cap == 0) return {x, splat(1)};
  const Sigmoid s = sigmoid(hn::Mul(x, splat(2 / cap)));
  return {hn::Mul(hn::Sub(s.value, s.complement), splat(cap)),
          hn::Mul(hn::Mul(s.value, s.complement), splat(4))};
}

// The normal distribution's tail comes from Abramowitz and Stegun's formula 7.1.26.
HWY_INLINE Curve gelu(Floats x) {
  const Floats bell = exp_of_nonpositive(hn::Mul(hn::Mul(x, x), splat(-0.5F)));
  const Floats t =
      hn::Div(splat(1), hn::MulAdd(hn::Abs(x), splat(0.3275911F / std::numbers::sqrt2_v<float>), splat(1)));
  Floats series = hn::MulAdd(splat(1.061405429F), t, splat(-1.453152027F));
  series = hn::MulAdd(series, t, splat(1.421413741F));
  series = hn::MulAdd(series, t, splat(-0.284496736F));
  series = hn::MulAdd(series, t, splat(0.254829592F));
  const Floats tail = hn::Mul(hn::Mul(series, t), hn::Mul(bell, splat(0.5F)));
  const Floats p = hn::IfNegativeThenElse(x, tail, hn::Sub(splat(1), tail));
  const Floats density =
      hn::Mul(bell, splat(std::numbers::inv_sqrtpi_v<float> / std::numbers::sqrt2_v<float>));
  return {hn::Mul(x, p), hn::MulAdd(x, density, p)};
}

HWY_INLINE Curve activated(Floats x, Activation activation) {
  if (activation == Activation::kGelu) return gelu(x);
  if (activation == Activation::kReluSquared) {
    const Floats p = hn::IfThenZeroElse(hn::Lt(x, splat(0)), x);
    return {hn::Mul(p, p), hn::Add(p, p)};
  }
  Floats inner = x;
  Floats inner_derivative = splat(1);
  if (activation == Activation::kGeluTanh) {
    const Floats square = hn::Mul(x, x);
    inner = hn::Mul(x, hn::MulAdd(square, splat(kGeluCubic), splat(kGeluLinear)));
    inner_derivative = hn::MulAdd(square, splat(3 * kGeluCubic), splat(kGeluLinear));
  }
  const Sigmoid s = sigmoid(inner);
  const Floats value = hn::Mul(x, s.value);
  return {value, hn::MulAdd(hn::Mul(value, s.complement), inner_derivative, s.value)};
}

}  // namespace peftrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
