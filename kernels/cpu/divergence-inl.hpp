// Distillation's divergence, over rows [begin, end).
#if defined(PEFTRUN_DIVERGENCE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PEFTRUN_DIVERGENCE_INL
#undef PEFTRUN_DIVERGENCE_INL
#else
#define PEFTRUN_DIVERGENCE_INL
#endif

#include <hwy/contrib/math/math-inl.h>

#include <algorithm>
#include <cmath>

#include "kernels/api/divergence.hpp"
#include "kernels/cpu/softmax-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace peftrun::kernels::HWY_NAMESPACE {

struct Gaps {
  Floats student;
  Floats teacher;
};

// `difference` is s - t. The larger of the two is taken out of the mixture's logarithm.
HWY_INLINE Gaps gaps_of(Floats difference, float beta) {
  if (!is_mixture(beta)) return {difference, hn::Neg(difference)};
  const Floats smaller = exp_of_nonpositive(hn::Neg(hn::Abs(difference)));
  const Floats rest =
      hn::Log(kFloats, hn::IfNegativeThenElse(difference, hn::MulAdd(smaller, splat(1 - beta), splat(beta)),
                                              hn::MulAdd(smaller, splat(beta), splat(1 - beta))));
  return {hn::Sub(hn::Min(difference, splat(0)), rest),
          hn::Sub(hn::Min(hn::Neg(difference), splat(0)), rest)};
}

template <class T>
void compute(const DivergenceSlice call, int64_t begin, int64_t end) {
  for (int64_t row = begin; row < end; ++row) {
    T* student = static_cast<T*>(call.student) + row * call.width;
    T* teacher = static_cast<T*>(call.teacher) + row * call.width;
    DivergenceSums earlier = call.sums[row];
    DivergenceSums slice{earlier.student_max, earlier.teacher_max};
    if (!is_mixture(call.beta)) {
      slice = {capped_max(student, call.width, call.student_cap),
               capped_max(teacher, call.width, call.teacher_cap)};
      if (earlier.student_total == 0) earlier = slice;
      slice.student_max = std::max(slice.student_max, earlier.student_max);
      slice.teacher_max = std::max(slice.teacher_max, earlier.teacher_max);
    }

    const Floats scale = splat(call.inverse_temperature);
    Floats student_total = splat(0);
    Floats teacher_total = splat(0);
    Floats student_logs = splat(0);
    Floats student_gaps = splat(0);
    Floats teacher_gaps = splat(0);
    for_each_vector(call.width, [&](auto at) PEFTRUN_INLINE {
      const Curve logit = capped(at.load(student), call.student_cap);
      const Floats target = capped(at.load(teacher), call.teacher_cap).value;
      const Floats s = at.fill_spare_lanes(hn::Mul(hn::Sub(logit.value, splat(slice.student_max)), scale), 0);
      const Floats t = at.fill_spare_lanes(hn::Mul(hn::Sub(target, splat(slice.teacher_max)), scale), 0);
      const Floats p = at.fill_spare_lanes(exp_of_nonpositive(s), 0);
      const Floats q = at.fill_spare_lanes(exp_of_nonpositive(t), 0);
      const Gaps gaps = gaps_of(hn::Sub(s, t), call.beta);
      const Floats weighted_gap = hn::Mul(p, gaps.student);
      at.store(hn::Mul(p, logit.derivative), student);
      at.store(hn::Mul(call.beta == 0 ? q : weighted_gap, logit.derivative), teacher);
      student_total = hn::Add(student_total, p);
      teacher_total = hn::Add(teacher_total, q);
      student_logs = hn::MulAdd(p, s, student_logs);
      student_gaps = hn::Add(student_gaps, weighted_gap);
      teacher_gaps = hn::MulAdd(q, gaps.teacher, teacher_gaps);
    });
    slice.student_total = hn::ReduceSum(kFloats, student_total);
    slice.teacher_total = hn::ReduceSum(kFloats, teacher_total);
    slice.student_logs = hn::ReduceSum(kFloats, student_logs);
    slice.student_gaps = hn::ReduceSum(kFloats, student_gaps);
    slice.teacher_gaps = hn::ReduceSum(kFloats, teacher_gaps);

    const float student_drop = (earlier.student_max - slice.student_max) * call.inverse_temperature;
    const float teacher_drop = (earlier.teacher_max - slice.teacher_max) * call.inverse_temperature;
    slice.student_rescale = std::exp(student_drop);
    slice.teacher_rescale = std::exp(teacher_drop);
    call.sums[row] = join_sums(earlier, slice, student_drop, teacher_drop);
  }
}

}  // namespace peftrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
