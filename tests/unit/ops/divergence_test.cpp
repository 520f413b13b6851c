#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>

#include <catch2/generators/catch_generators.hpp>
#include <cmath>

#include "operands.hpp"
#include "ops/autograd.hpp"
#include "ops/sliced_divergence.hpp"

namespace peftrun {
namespace {

Tensor whole_log_softmax(const Tensor& hidden, const Tensor& lm_head, float cap, double temperature) {
  const Tensor logits = hidden.mm(lm_head.t());
  return ((cap > 0 ? (logits / cap).tanh() * cap : logits) / temperature).log_softmax(1);
}

Tensor whole_divergence(const Tensor& p, const Tensor& q, double beta) {
  const auto kl = [](const Tensor& from, const Tensor& to) { return (from.exp() * (from - to)).sum(1); };
  if (beta == 0 || beta == 1) return beta == 0 ? kl(q, p) : kl(p, q);
  const Tensor m = (p.exp() * (1 - beta) + q.exp() * beta).log();
  return kl(q, m) * beta + kl(p, m) * (1 - beta);
}

}  // namespace

TEST_CASE("the sliced divergence and its gradients match those of whole softmaxes") {
  const auto dtype = GENERATE(at::kFloat, at::kBFloat16, at::kHalf);
  const Compute compute = on_device(dtype, /*reference=*/GENERATE(false, true));
  const double beta = GENERATE(0.0, 0.3, 1.0);
  const bool is_capped = GENERATE(false, true);
  const DivergenceRule rule = is_capped ? DivergenceRule{beta, 0.7, 3, 5} : DivergenceRule{beta};
  CAPTURE(dtype_name(dtype), compute.reference, beta, is_capped);
  const Tensor student = (keyed_values({5, 43}, 1) * 0.5).to(dtype);
  const Tensor teacher = (keyed_values({5, 21}, 2) * 0.9).to(dtype);
  const Tensor student_head = keyed_values({150, 43}, 3).to(dtype);
  const Tensor teacher_head = keyed_values({150, 21}, 4).to(dtype);
  const auto slice = [&](const Tensor& head, int64_t first) {
    return head.slice(0, first, first + 67).to(compute.device);
  };

  SlicedDivergence sliced(student.to(compute.device), teacher.to(compute.device), rule,
                          /*with_gradient=*/true, compute);
  for (int visit = 0; visit < rule.visits(); ++visit) {
    for (int64_t first = 0; first < 150; first += 67)
      sliced.add_slices(slice(student_head, first), slice(teacher_head, first));
    sliced.end_visit();
  }
  Tensors head_gradient;
  for (int64_t first = 0; first < 150; first += 67)
    head_gradient.push_back(sliced.slice_gradient(slice(student_head, first), slice(teacher_head, first), 3));

  const Tensor q =
      whole_log_softmax(in_float64(teacher), in_float64(teacher_head), rule.teacher_cap, rule.temperature);
  Tensor p;
  Graph whole(Tensors{in_float64(student), in_float64(student_head)}, [&](const Tensors& inputs) {
    p = whole_log_softmax(inputs[0], inputs[1], rule.student_cap, rule.temperature);
    return Tensors{whole_divergence(p, q, beta)};
  });
  const double tolerance = rounding_tolerance(dtype);
  CHECK(relative_error(sliced.divergences(), whole.output()) < tolerance);
  CHECK(relative_error(sliced.student_entropies(), -(p.exp() * p).sum(1).detach()) < tolerance);
  const Tensors gradients = std::move(whole).backward(Tensors{q.new_full({5}, 3)});
  CHECK(relative_error(sliced.take_gradient(3), gradients[0]) < 2 * tolerance);
  CHECK(relative_error(at::cat(head_gradient), gradients[1]) < 2 * tolerance);
}

}  // namespace peftrun
