// The softmaxes of the head and of tiled attention, over rows [begin, end).
#if defined(PEFTRUN_SOFTMAX_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PEFTRUN_SOFTMAX_INL
#undef PEFTRUN_SOFTMAX_INL
#else
#define PEFTRUN_SOFTMAX_INL
#endif

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/api/softmax.hpp"
#include "kernels/cpu/curves-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace peftrun::kernels::HWY_NAMESPACE {

// The largest of the values, once capped.
template <class T>
HWY_INLINE float capped_max(const T* values, int64_t count, float cap) {
  constexpr float kLowest = -std::numeric_limits<float>::infinity();
  Floats largest = splat(kLowest);
  for_each_vector(count, [&](auto at) PEFTRUN_INLINE {
    largest = hn::Max(largest, at.fill_spare_lanes(at.load(values), kLowest));
  });
  return hn::GetLane(capped(splat(hn::ReduceMax(kFloats, largest)), cap).value);
}

template <class T>
void compute(const SoftmaxSlice call, int64_t begin, int64_t end) {
  for (int64_t row = begin; row < end; ++row) {
    T* logits = static_cast<T*>(call.logits) + row * call.width;
    const float max = std::max(call.running_max[row], capped_max(logits, call.width, call.cap));

    Floats sum = splat(0);
    const auto fold = [&](T* part, int64_t count) PEFTRUN_INLINE {
      for_each_vector(count, [&](auto at) PEFTRUN_INLINE {
        const Curve logit = capped(at.load(part), call.cap);
        const Floats weight = exp_of_nonpositive(hn::Sub(logit.value, splat(max)));
        at.store(hn::Mul(weight, logit.derivative), part);
        sum = hn::Add(sum, at.fill_spare_lanes(weight, 0));
      });
    };
    const int64_t label = call.labels[row] - call.first_token;
    const bool has_label = label >= 0 && label < call.width;
    fold(logits, has_label ? label : call.width);
    if (has_label) {
      call.label_logit[row] = hn::GetLane(capped(PartVector{label, 1}.load(logits), call.cap).value);
      PartVector{label, 1}.store(splat(0), logits);
      fold(logits + label + 1, call.width - label - 1);
    }

    const float rescale = std::exp(call.running_max[row] - max);
    call.other_sum[row] = call.other_sum[row] * rescale + hn::ReduceSum(kFloats, sum);
    call.running_max[row] = max;
    call.rescale[row] = rescale;
  }
}

// With weights p, a score's gradient is p (its weight's gradient - the mean of those under p).
template <class T>
void compute(const AttentionWeights call, int64_t begin, int64_t end) {
  for (int64_t row = begin; row < end; ++row) {
    const int64_t seen_end = call.first_query + row % call.queries + 1;
    const int64_t seen = std::min(seen_end, call.window);
    const auto seen_part = [&](void* matrix) {
      T* values = static_cast<T*>(matrix) + row * call.width;
      std::fill(values, values + seen_end - seen, T{});
      std::fill(values + seen_end, values + call.width, T{});
      return values + seen_end - seen;
    };
    T* scores = seen_part(call.scores);
    T* grads = call.grads == nullptr ? nullptr : seen_part(call.grads);

    const float sink = call.sinks == nullptr ? -INFINITY : call.sinks[row / call.queries];
    const float largest = std::max(capped_max(scores, seen, call.cap), sink);
    const Floats max = splat(largest);
    Floats sum = splat(0);
    Floats grad_sum = splat(0);
    for_each_vector(seen, [&](auto at) PEFTRUN_INLINE {
      const Floats term =
          at.fill_spare_lanes(exp_of_nonpositive(hn::Sub(capped(at.load(scores), call.cap).value, max)), 0);
      sum = hn::Add(sum, term);
      if (grads != nullptr) grad_sum = hn::MulAdd(term, at.load(grads), grad_sum);
    });
    const Floats inverse = splat(1 / (hn::ReduceSum(kFloats, sum) + std::exp(sink - largest)));
    const Floats mean_grad = hn::Mul(splat(hn::ReduceSum(kFloats, grad_sum)), inverse);
    for_each_vector(seen, [&](auto at) PEFTRUN_INLINE {
      const Curve score = capped(at.load(scores), call.cap);
      const Floats weight = hn::Mul(exp_of_nonpositive(hn::Sub(score.value, max)), inverse);
      at.store(weight, scores);
      if (grads != nullptr)
        at.store(hn::Mul(hn::Mul(weight, score.derivative), hn::Sub(at.load(grads), mean_grad)), grads);
    });
  }
}

}  // namespace peftrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
