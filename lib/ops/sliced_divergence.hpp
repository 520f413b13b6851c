#pragma once

#include <utility>

#include "device/compute.hpp"

namespace peftrun {

// The generalized Jensen-Shannon divergence between a student's softmax p and a teacher's q. At a beta of 0
// it is KL(q || p), at 1 KL(p || q), and between them beta KL(q || m) + (1 - beta) KL(p || m), where m = (1 -
// beta) p + beta q.
struct DivergenceRule {
  double beta = 1;
  double temperature = 1;  // The logits are divided by it, after any soft cap.
  float student_cap = 0;
  float teacher_cap = 0;

  // The mixture m needs both normalizers before any of its terms.
  int visits() const;
};

// That divergence at some positions, fed a slice of both lm_heads at a time, so that logits are never held
// whole. The same visit gives its gradient by the student's hidden states.
class SlicedDivergence {
 public:
  // Both are [positions, that model's width].
  SlicedDivergence(Tensor student, Tensor teacher, const DivergenceRule& rule, bool with_gradient,
                   const Compute& compute);

  // The same tokens' rows of both, in the compute type. Each of the rule's visits adds every slice, and ends.
  void add_slices(const Tensor& student, const Tensor& teacher);
  void end_visit();

  // After the last visit, in nats: float32 [positions].
  Tensor divergences() const;
  Tensor student_entropies() const;
  // Float32 [positions, the student's width], times `scale`. It can be taken once.
  Tensor take_gradient(double scale);

  // For an lm_head that is trained, a further visit: the gradient of the divergences' sum, times `scale`,
  // with respect to the student's slice, in the compute type.
  Tensor slice_gradient(const Tensor& student, const Tensor& teacher, double scale) const;

 private:
  using Pair = std::pair<Tensor, Tensor>;

  // Adds the slices to `sums`, and gives what kernels::DivergenceSlice replaces their logits by.
  Pair fold(const Tensor& student, const Tensor& teacher, const Tensor& sums) const;
  // A logit's gradient is the sum of those two, times these. Both are [positions, 1].
  Pair coefficients(double scale) const;
  bool finds_normalizers() const { return visits_ended_ + 1 < rule_.visits(); }

  Compute compute_;
  DivergenceRule rule_;
  Tensor student_;
  Tensor teacher_;
  int visits_ended_ = 0;
  Tensor sums_;  // A kernels::DivergenceSums in each row.
  Pair rows_;  // The student's rows of lm_head, summed under each replacement. Undefined without a gradient.
};

}  // namespace peftrun
