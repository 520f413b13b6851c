#include "ops/sliced_divergence.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/zeros.h>

#include <cmath>
#include <cstddef>

#include "kernels/api/divergence.hpp"
#include "ops/matmul.hpp"

namespace peftrun {
namespace {

using kernels::DivergenceSums;

constexpr int64_t kDivergenceSumFloats = sizeof(DivergenceSums) / sizeof(float);

// The fields of kernels::DivergenceSums, in its order, as views of [rows, 1].
struct SumColumns {
  explicit SumColumns(const Tensor& sums) {
    const std::vector<Tensor> columns = sums.split(1, 1);
    auto column = columns.begin();
    for (Tensor* field : {&student_max, &teacher_max, &student_total, &teacher_total, &student_logs,
                          &student_gaps, &teacher_gaps, &student_rescale, &teacher_rescale, &gap_shift})
      *field = *column++;
  }

  Tensor student_max, teacher_max, student_total, teacher_total, student_logs, student_gaps, teacher_gaps,
      student_rescale, teacher_rescale, gap_shift;
};

// kernels::DivergenceSlice in plain LibTorch ops.
void fold_divergence_reference(const Tensor& student, const Tensor& teacher, const DivergenceRule& rule,
                               const Tensor& sums) {
  const SumColumns earlier(sums);
  const bool is_mixture = rule.visits() > 1;
  struct Side {
    Tensor capped, max, drop, logs;
  };
  const auto side_of = [&](const Tensor& logits, float cap, const Tensor& earlier_max) {
    const Tensor capped = cap > 0 ? (logits.to(at::kFloat) / cap).tanh() * cap : logits.to(at::kFloat);
    const Tensor own = is_mixture ? earlier_max : capped.amax(1, /*keepdim=*/true);
    const Tensor before = own.where(earlier.student_total == 0, earlier_max);
    const Tensor max = own.maximum(before);
    return Side{capped, max, (before - max) / rule.temperature, (capped - max) / rule.temperature};
  };
  const Side s = side_of(student, rule.student_cap, earlier.student_max);
  const Side t = side_of(teacher, rule.teacher_cap, earlier.teacher_max);
  const Tensor mixture =
      is_mixture ? (s.logs + std::log1p(-rule.beta)).logaddexp(t.logs + std::log(rule.beta)) : Tensor();
  const Tensor p = s.logs.exp();
  const Tensor q = t.logs.exp();
  const Tensor weighted_gaps = p * (s.logs - (is_mixture ? mixture : t.logs));
  const Tensor shift = s.drop - t.drop;
  const auto joined = [](const Tensor& terms, const Side& side, const Tensor& before) {
    return terms.sum(1, /*keepdim=*/true) + side.drop.exp() * before;
  };
  sums.copy_(at::cat({s.max, t.max, joined(p, s, earlier.student_total), joined(q, t, earlier.teacher_total),
                      joined(p * s.logs, s, earlier.student_logs + s.drop * earlier.student_total),
                      joined(weighted_gaps, s, earlier.student_gaps + shift * earlier.student_total),
                      joined(q * (t.logs - (is_mixture ? mixture : s.logs)), t,
                             earlier.teacher_gaps - shift * earlier.teacher_total),
                      s.drop.exp(), t.drop.exp(), shift},
                     1));
  const Tensor derivative =
      rule.student_cap > 0 ? 1 - (s.capped / rule.student_cap).square() : p.new_ones({1});
  student.copy_(p * derivative);
  teacher.copy_((rule.beta == 0 ? q : weighted_gaps) * derivative);
}

}  // namespace

int DivergenceRule::visits() const { return kernels::is_mixture(static_cast<float>(beta)) ? 2 : 1; }

SlicedDivergence::SlicedDivergence(Tensor student, Tensor teacher, const DivergenceRule& rule,
                                   bool with_gradient, const Compute& compute)
    : compute_(compute),
      rule_(rule),
      student_(std::move(student)),
      teacher_(std::move(teacher)),
      sums_(at::zeros({student_.size(0), kDivergenceSumFloats}, compute.options(at::kFloat))) {
  rule_.beta = static_cast<float>(rule.beta);  // As the kernel sees it.
  if (with_gradient) rows_ = {sums_.new_zeros(student_.sizes()), sums_.new_zeros(student_.sizes())};
}

SlicedDivergence::Pair SlicedDivergence::fold(const Tensor& student, const Tensor& teacher,
                                              const Tensor& sums) const {
  DivergenceRule rule = rule_;
  if (finds_normalizers()) rule.beta = 0;
  if (compute_.reference) {
    Pair logits{student_.mm(student.t()), teacher_.mm(teacher.t())};
    fold_divergence_reference(logits.first, logits.second, rule, sums);
    return logits;
  }
  Pair logits{gemm(student_, student.t()), gemm(teacher_, teacher.t())};
  kernels_for(sums).run(
      kernels::DivergenceSlice{.type = kernel_type(student),
                               .student = logits.first.data_ptr(),
                               .teacher = logits.second.data_ptr(),
                               .rows = sums.size(0),
                               .width = student.size(0),
                               .beta = static_cast<float>(rule.beta),
                               .inverse_temperature = static_cast<float>(1 / rule.temperature),
                               .student_cap = rule.student_cap,
                               .teacher_cap = rule.teacher_cap,
                               .sums = static_cast<DivergenceSums*>(sums.data_ptr())});
  return logits;
}

void SlicedDivergence::add_slices(const Tensor& student, const Tensor& teacher) {
  const auto [first_terms, second_terms] = fold(student, teacher, sums_);
  const auto& [first, second] = rows_;
  if (!first.defined() || finds_normalizers()) return;
  if (rule_.visits() == 1) {  // A mixture's maxima stay.
    const SumColumns sums(sums_);
    if (rule_.beta == 1) second.addcmul_(first, sums.gap_shift);
    first.mul_(sums.student_rescale);
    second.mul_(rule_.beta == 1 ? sums.student_rescale : sums.teacher_rescale);
  }
  add_gemm(first, first_terms, student);
  add_gemm(second, second_terms, student);
}

void SlicedDivergence::end_visit() {
  if (!finds_normalizers()) return;
  ++visits_ended_;
  const SumColumns sums(sums_);
  sums.student_max.add_(sums.student_total.log(), rule_.temperature);
  sums.teacher_max.add_(sums.teacher_total.log(), rule_.temperature);
  sums_.slice(1, offsetof(DivergenceSums, student_total) / sizeof(float)).zero_();
}

Tensor SlicedDivergence::divergences() const {
  const SumColumns sums(sums_);
  const Tensor student = sums.student_gaps / sums.student_total;
  const Tensor teacher = sums.teacher_gaps / sums.teacher_total;
  if (rule_.visits() > 1) return (student * (1 - rule_.beta) + teacher * rule_.beta).squeeze(1);
  const Tensor log_ratio = (sums.student_total / sums.teacher_total).log();
  return (rule_.beta == 0 ? teacher + log_ratio : student - log_ratio).squeeze(1);
}

Tensor SlicedDivergence::student_entropies() const {
  const SumColumns sums(sums_);
  return (sums.student_total.log() - sums.student_logs / sums.student_total).squeeze(1);
}

// p - q for the forward divergence, and otherwise p (gap - E_p[gap]), times 1 - beta under a mixture.
SlicedDivergence::Pair SlicedDivergence::coefficients(double scale) const {
  const SumColumns sums(sums_);
  scale *= (rule_.visits() > 1 ? 1 - rule_.beta : 1) / rule_.temperature;
  const Tensor of_student = scale / sums.student_total;
  if (rule_.beta == 0) return {of_student, -scale / sums.teacher_total};
  return {-of_student * sums.student_gaps / sums.student_total, of_student};
}

Tensor SlicedDivergence::take_gradient(double scale) {
  const auto [first, second] = std::exchange(rows_, {});
  const auto [of_first, of_second] = coefficients(scale);
  return first.mul_(of_first).addcmul_(second, of_second);
}

// The maxima have their final values, so folding a slice again gives its terms on the totals' scale.
Tensor SlicedDivergence::slice_gradient(const Tensor& student, const Tensor& teacher, double scale) const {
  const auto [first, second] = fold(student, teacher, sums_.clone());
  const auto [of_first, of_second] = coefficients(scale);
  return gemm(first.to(at::kFloat).mul_(of_first).addcmul_(second, of_second).to(compute_.dtype).t(),
              student_);
}

}  // namespace peftrun
