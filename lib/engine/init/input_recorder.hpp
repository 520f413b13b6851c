#pragma once

#include <vector>

#include "ops/adapters.hpp"

namespace peftrun {

// Stands in for a layer's adapter in a forward pass, and keeps the rows of its input whose token key is not
// 0. The keys follow a token to its experts, and are hidden from the adapter, so that it has no dropout.
class InputRecorder final : public LinearAdapter {
 public:
  // `adapter` must outlive it. With `records` off, it only makes the layer take the same kernels.
  InputRecorder(LinearAdapter& adapter, bool records) : adapter_(adapter), records_(records) {}

  // What it has kept since the last call, as float32 [rows, in]. Undefined if that is nothing.
  Tensor take_rows();

  bool reads_weight() const override { return adapter_.reads_weight(); }
  bool rescales_base(const AdapterInput& input) const override;
  Backward forward(const AdapterInput& input, const Tensor& y) override;
  Tensor reference(const AdapterInput& input, const Tensor& y) const override;

 private:
  void record(const AdapterInput& input) const;

  LinearAdapter& adapter_;
  bool records_;
  mutable std::vector<Tensor> rows_;  // By micro-batch.
};

}  // namespace peftrun
