#pragma once

#include <memory>
#include <vector>

#include "adapter/kinds.hpp"

namespace peftrun {

// All that acts on one linear layer of a block: the frozen adapters, as one term beside the unchanged weight,
// and then the terms that are trained.
class AdaptedLinear final : public LinearAdapter {
 public:
  // `trained` holds leaves, and may be empty.
  AdaptedLinear(std::vector<LazyChange> frozen, const Change& trained, double dropout, uint64_t dropout_key);

  // If so, measure_base() must precede any pass.
  bool needs_base() const { return !frozen_changes_.empty() || reads_weight(); }
  // weight: W in float32. `known` is empty, or the frozen() of a layer over the same frozen adapters, whose
  // tensors it then shares.
  void measure_base(const Tensor& weight, bool is_new, const RowUpdate& known);
  void parameters_changed();
  const RowUpdate& frozen() const { return frozen_; }

  const LowRank* low_rank() const override;
  bool reads_weight() const override;
  bool rescales_base(const AdapterInput& input) const override;
  Backward forward(const AdapterInput& input, const Tensor& y) override;
  Tensor reference(const AdapterInput& input, const Tensor& y) const override;

 private:
  // W with the frozen adapters in it, dense. The fused passes never form it.
  Tensor with_frozen(const Tensor& weight) const;

  std::vector<LazyChange> frozen_changes_;
  RowUpdate frozen_;
  std::vector<std::unique_ptr<LinearTerm>> terms_;
};

}  // namespace peftrun
