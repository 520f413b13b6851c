#pragma once

#include <deque>

#include "engine/lane.hpp"
#include "ops/sliced_divergence.hpp"

namespace peftrun {

// The student's divergence from the teacher at each label, and its gradient. Where one lm_head has more rows
// than the other, both distributions are over the rows that they have in common.
class TeacherDivergence final : public HeadConsumer, public HeadGradients {
 public:
  // The gradient is that of `scale` times the sum. Without a scale there is none.
  TeacherDivergence(const DivergenceRule& rule, std::optional<double> scale, const Compute& compute)
      : rule_(rule), scale_(scale), compute_(compute) {}

  // For the teacher's lane, which has the same micro-batches and comes first.
  HeadConsumer& teacher_head() { return teacher_inputs_; }

  void add_input(Tensor hidden) override;
  void add_slice(const Tensor& weight, int64_t first_token) override;
  int visits() const override { return rule_.visits(); }
  void end_visit() override;
  bool needs_teacher() const override { return true; }
  void set_teacher_slice(const Tensor& weight) override { teacher_slice_ = weight; }

  // After the forward pass: adds the divergences and the student's entropies to `sums`, float64 [2].
  void add_to(const Tensor& sums) const;

  Tensor slice_gradient(const Tensor& weight, int64_t first_token) const override;
  Tensor take_input_gradient(size_t micro_batch) override;

 private:
  struct TeacherInputs final : HeadConsumer {
    void add_input(Tensor hidden) override { waiting.push_back(std::move(hidden)); }
    void add_slice(const Tensor& /*weight*/, int64_t /*first_token*/) override {}
    int visits() const override { return 0; }

    std::deque<Tensor> waiting;
  };

  int64_t common_rows(const Tensor& weight) const;

  DivergenceRule rule_;
  std::optional<double> scale_;
  Compute compute_;
  TeacherInputs teacher_inputs_;
  Tensor teacher_slice_;
  std::vector<std::optional<SlicedDivergence>> heads_;
};

}  // namespace peftrun
