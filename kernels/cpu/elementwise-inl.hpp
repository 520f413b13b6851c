// The kernels in which a result depends on one or two elements, over rows [begin, end).
#if defined(PEFTRUN_ELEMENTWISE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PEFTRUN_ELEMENTWISE_INL
#undef PEFTRUN_ELEMENTWISE_INL
#else
#define PEFTRUN_ELEMENTWISE_INL
#endif

#include "kernels/api/dropout.hpp"
#include "kernels/api/rotary.hpp"
#include "kernels/cpu/vectors-inl.hpp"
#include "kernels/dropout_mask.hpp"

HWY_BEFORE_NAMESPACE();
namespace peftrun::kernels::HWY_NAMESPACE {

template <class T>
void compute(const Rotary call, int64_t begin, int64_t end) {
  const int64_t half = call.pairs;
  const Floats direction = splat(call.backward ? -1 : 1);
  for (int64_t row = begin; row < end; ++row) {
    for (int64_t head = 0; head < call.heads; ++head) {
      T* firsts = static_cast<T*>(call.x) + row * call.stride + head * call.head_size;
      for_each_vector(half, [&](auto at) PEFTRUN_INLINE {
        const Floats cos = at.load(call.cos + row * half);
        const Floats sin = hn::Mul(at.load(call.sin + row * half), direction);
        const Floats a = at.load(firsts);
        const Floats b = at.load(firsts + half);
        at.store(hn::NegMulAdd(b, sin, hn::Mul(a, cos)), firsts);
        at.store(hn::MulAdd(a, sin, hn::Mul(b, cos)), firsts + half);
      });
    }
  }
}

using DrawTag = hn::RebindToUnsigned<FloatTag>;
using Draws = hn::Vec<DrawTag>;

// scramble(bits ^ key) of kernels/dropout_mask.hpp, in every lane.
HWY_INLINE Draws scramble_lanes(Draws bits, uint32_t key) {
  const DrawTag draws;
  bits = hn::Xor(bits, hn::Set(draws, key));
  bits = hn::Mul(hn::Xor(bits, hn::ShiftRight<16>(bits)), hn::Set(draws, kDropoutMultiplier1));
  bits = hn::Mul(hn::Xor(bits, hn::ShiftRight<15>(bits)), hn::Set(draws, kDropoutMultiplier2));
  return hn::Xor(bits, hn::ShiftRight<16>(bits));
}

template <class T>
void compute(const Dropout call, int64_t begin, int64_t end) {
  const DrawTag draws;
  const Draws lane = hn::Iota(draws, 0);
  const Draws threshold = hn::Set(draws, dropout_threshold(call.probability));
  const Floats scale = splat(1 / (1 - call.probability));
  for (int64_t row = begin; row < end; ++row) {
    const uint64_t key = call.row_keys[row] ^ call.module_key;
    const T* x = static_cast<const T*>(call.x) + row * call.width;
    T* y = static_cast<T*>(call.y) + row * call.width;
    for_each_vector(call.width, [&](auto at) PEFTRUN_INLINE {
      const Draws column = hn::Add(lane, hn::Set(draws, static_cast<uint32_t>(at.column)));
      const Draws draw = scramble_lanes(scramble_lanes(column, static_cast<uint32_t>(key)),
                                        static_cast<uint32_t>(key >> 32U));
      const auto dropped = hn::RebindMask(kFloats, hn::Lt(draw, threshold));
      const Floats kept = hn::IfThenZeroElse(dropped, hn::Mul(at.load(x), scale));
      at.store(call.accumulate ? hn::Add(at.load(y), kept) : kept, y);
    });
  }
}

}  // namespace peftrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
