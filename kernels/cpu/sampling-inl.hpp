// Sampling, over rows [begin, end).
#if defined(PEFTRUN_SAMPLING_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PEFTRUN_SAMPLING_INL
#undef PEFTRUN_SAMPLING_INL
#else
#define PEFTRUN_SAMPLING_INL
#endif

#include <array>
#include <cmath>

#include "kernels/api/sampling.hpp"
#include "kernels/cpu/elementwise-inl.hpp"
#include "kernels/cpu/softmax-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace peftrun::kernels::HWY_NAMESPACE {

template <class T>
void compute(const SampleTokens call, int64_t begin, int64_t end) {
  const DrawTag draws;
  const hn::RebindToSigned<FloatTag> signed_draws;
  for (int64_t row = begin; row < end; ++row) {
    const T* logits = static_cast<const T*>(call.logits) + row * call.width;
    const uint64_t key = call.keys[row];
    const Floats max = splat(capped_max(logits, call.width, call.cap));
    const Floats least = splat(call.least == nullptr ? -INFINITY : call.least[row]);
    Floats sum = splat(0);
    Floats weighted = splat(0);
    float best = 0;
    int64_t token = 0;
    for_each_vector(call.width, [&](auto at) PEFTRUN_INLINE {
      const Floats raw = at.load(logits);
      const Floats exponent = at.fill_spare_lanes(
          hn::Mul(hn::Sub(capped(raw, call.cap).value, max), splat(call.inverse_temperature)), 0);
      const Floats weight = at.fill_spare_lanes(exp_of_nonpositive(exponent), 0);
      sum = hn::Add(sum, weight);
      weighted = hn::MulAdd(weight, exponent, weighted);

      // -log(1 - u) is at least u, so few columns need the logarithm.
      const Draws column = hn::Iota(draws, static_cast<uint32_t>(at.column));
      const Draws bits = scramble_lanes(scramble_lanes(column, static_cast<uint32_t>(key)),
                                        static_cast<uint32_t>(key >> 32U));
      const Floats steps = hn::ConvertTo(kFloats, hn::BitCast(signed_draws, hn::ShiftRight<1>(bits)));
      const Floats allowed = hn::IfThenElseZero(hn::Ge(raw, least), weight);
      if (hn::AllFalse(kFloats, hn::Gt(allowed, hn::Mul(steps, splat(best * kRaceStep))))) return;
      std::array<float, kLanes> weights;
      hn::StoreU(allowed, kFloats, weights.data());
      for (int64_t lane = 0; lane < kLanes; ++lane) {
        const float score =
            weights[lane] / -std::log1p(-race_draw(key, static_cast<uint32_t>(at.column + lane)));
        if (score > best) token = at.column + lane;
        best = score > best ? score : best;
      }
    });
    const float total = hn::ReduceSum(kFloats, sum);
    call.tokens[row] = token;
    call.entropy[row] = std::log(total) - hn::ReduceSum(kFloats, weighted) / total;
  }
}

}  // namespace peftrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
