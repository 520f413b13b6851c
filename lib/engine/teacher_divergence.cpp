#include "engine/teacher_divergence.hpp"

#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

#include <algorithm>

namespace peftrun {

void TeacherDivergence::add_input(Tensor hidden) {
  heads_.emplace_back(std::in_place, std::move(hidden), std::move(teacher_inputs_.waiting.at(0)), rule_,
                      scale_.has_value(), compute_);
  teacher_inputs_.waiting.pop_front();
}

int64_t TeacherDivergence::common_rows(const Tensor& weight) const {
  return teacher_slice_.defined() ? std::min(weight.size(0), teacher_slice_.size(0)) : 0;
}

void TeacherDivergence::add_slice(const Tensor& weight, int64_t /*first_token*/) {
  const int64_t rows = common_rows(weight);
  if (rows == 0) return;
  for (std::optional<SlicedDivergence>& head : heads_)
    head->add_slices(weight.slice(0, 0, rows), teacher_slice_.slice(0, 0, rows));
}

void TeacherDivergence::end_visit() {
  for (std::optional<SlicedDivergence>& head : heads_) head->end_visit();
}

void TeacherDivergence::add_to(const Tensor& sums) const {
  for (const std::optional<SlicedDivergence>& head : heads_)
    sums.add_(at::stack({head->divergences(), head->student_entropies()}).to(at::kDouble).sum(1));
}

Tensor TeacherDivergence::slice_gradient(const Tensor& weight, int64_t /*first_token*/) const {
  Tensor sum = at::zeros(weight.sizes(), compute_.options(at::kFloat));
  const int64_t rows = common_rows(weight);
  if (rows == 0) return sum;
  for (const std::optional<SlicedDivergence>& head : heads_)
    sum.slice(0, 0, rows)
        .add_(head->slice_gradient(weight.slice(0, 0, rows), teacher_slice_.slice(0, 0, rows), *scale_));
  return sum;
}

Tensor TeacherDivergence::take_input_gradient(size_t micro_batch) {
  Tensor gradient = heads_.at(micro_batch)->take_gradient(*scale_).to(compute_.dtype);
  heads_[micro_batch].reset();
  return gradient;
}

}  // namespace peftrun
