#pragma once

#include "model/ffn/mlp.hpp"

namespace peftrun {

// A gated MLP whose gate is multiplied by a constant before the activation.
class ScaledGateMlp final : public FeedForward {
 public:
  ScaledGateMlp(BlockParameters& parameters, const MlpConfig& config, double gate_scale);

  const MlpConfig& config() const { return config_; }
  double gate_scale() const { return gate_scale_; }

  Tensor forward(const Tensor& x, const BlockCall& call, LinearOutput output) const override;
  Flops flops() const override { return {Flops::kPerFrozenWeight * config_.weights()}; }
  void count_memory(const BlockParameters& parameters, MemoryLedger& ledger) const override;

 private:
  MlpConfig config_;
  double gate_scale_;
  BlockParameters::Handle in_;
  BlockParameters::Handle out_;
};

}  // namespace peftrun
