// Vectors of float32 over memory of any element type. Like every -inl file, this is compiled once for each
// instruction set, hence the guard that Highway toggles.
#if defined(PEFTRUN_VECTORS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PEFTRUN_VECTORS_INL
#undef PEFTRUN_VECTORS_INL
#else
#define PEFTRUN_VECTORS_INL
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <numbers>
#include <type_traits>

// For the lambdas that are a loop's body.
#define PEFTRUN_INLINE HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace peftrun::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using Floats = hn::Vec<FloatTag>;
constexpr FloatTag kFloats;
constexpr int64_t kLanes = hn::MaxLanes(kFloats);

HWY_INLINE Floats splat(float value) { return hn::Set(kFloats, value); }

template <class V>
HWY_INLINE auto widen(V stored) {
  if constexpr (std::is_same_v<hn::TFromV<V>, float>) {
    return stored;
  } else if constexpr (std::is_same_v<hn::TFromV<V>, int8_t>) {
    return hn::ConvertTo(kFloats, hn::PromoteTo(hn::RebindToSigned<FloatTag>(), stored));
  } else {
    const hn::Rebind<float, hn::DFromV<V>> wide;
    const auto values = hn::PromoteTo(wide, stored);
    if constexpr (std::is_same_v<hn::TFromV<V>, hwy::float16_t> &&
                  (HWY_TARGET & (HWY_AVX2 | HWY_AVX3)) == 0) {
      // Highway's emulated conversion reads infinity and NaN as numbers from 2^16 up.
      const auto special = hn::Ge(hn::Abs(values), hn::Set(wide, 0x1p16F));
      return hn::Or(values, hn::IfThenElseZero(special, hn::Inf(wide)));
    } else {
      return values;
    }
  }
}

// Rounds to nearest even.
template <class T, class V>
HWY_INLINE auto narrow(V values) {
  if constexpr (std::is_same_v<T, float>) {
    return values;
  } else {
    return hn::DemoteTo(hn::Rebind<T, hn::DFromV<V>>(), values);
  }
}

// The columns of a row that one vector covers.
struct WholeVector {
  int64_t column;

  template <class T>
  HWY_INLINE Floats load(const T* row) const {
    return widen(hn::LoadU(hn::Rebind<T, FloatTag>(), row + column));
  }
  template <class T>
  HWY_INLINE void store(Floats values, T* row) const {
    hn::StoreU(narrow<T>(values), hn::Rebind<T, FloatTag>(), row + column);
  }
  HWY_INLINE Floats fill_spare_lanes(Floats values, float /*filler*/) const { return values; }
};

// A row's last columns, fewer than a vector holds. The spare lanes load as zero and touch no memory.
struct PartVector {
  int64_t column;
  size_t count;

  template <class T>
  HWY_INLINE Floats load(const T* row) const {
    return widen(hn::LoadN(hn::Rebind<T, FloatTag>(), row + column, count));
  }
  template <class T>
  HWY_INLINE void store(Floats values, T* row) const {
    hn::StoreN(narrow<T>(values), hn::Rebind<T, FloatTag>(), row + column, count);
  }
  HWY_INLINE Floats fill_spare_lanes(Floats values, float filler) const {
    return hn::IfThenElse(hn::FirstN(kFloats, count), values, splat(filler));
  }
};

// Calls `body` with each WholeVector of a row, and then with its PartVector if there is one.
template <class Body>
HWY_INLINE void for_each_vector(int64_t width, const Body& body) {
  int64_t column = 0;
  for (; column + kLanes <= width; column += kLanes) body(WholeVector{column});
  if (column < width) body(PartVector{column, static_cast<size_t>(width - column)});
}

// exp(x) for x <= 0. Unlike Highway's own, it keeps NaN, and gives 0 in place of subnormal results, which
// would slow the matmul that reads them.
HWY_INLINE Floats exp_of_nonpositive(Floats x) {
  // x = n ln 2 + r, with |r| <= ln 2 / 2. Adding 1.5 * 2^23 + 127 rounds, and leaves the biased exponent of
  // 2^n in the lowest bits. ln 2 comes in two parts, the first so short that n times it is exact.
  constexpr float kLn2Start = 355.0F / 512;
  constexpr auto kLn2Rest = static_cast<float>(std::numbers::ln2 - kLn2Start);
  const Floats shifter = splat(0x1.8p23F + 127);
  const Floats shifted = hn::MulAdd(x, splat(std::numbers::log2e_v<float>), shifter);
  const Floats n = hn::Sub(shifted, shifter);
  const Floats r = hn::NegMulAdd(n, splat(kLn2Rest), hn::NegMulAdd(n, splat(kLn2Start), x));

  // Taylor's series, whose next term is under 1e-8.
  Floats series = hn::MulAdd(splat(1.0F / 5040), r, splat(1.0F / 720));
  series = hn::MulAdd(series, r, splat(1.0F / 120));
  series = hn::MulAdd(series, r, splat(1.0F / 24));
  series = hn::MulAdd(series, r, splat(1.0F / 6));
  series = hn::MulAdd(series, r, splat(1.0F / 2));
  series = hn::MulAdd(series, r, splat(1));
  series = hn::MulAdd(series, r, splat(1));

  const hn::RebindToUnsigned<FloatTag> bits;
  const Floats power = hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(bits, shifted)));
  return hn::IfThenZeroElse(hn::Lt(x, splat(-87)), hn::Mul(series, power));
}

}  // namespace peftrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
