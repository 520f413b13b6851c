#pragma once

#include "model/ffn/routed_experts.hpp"

namespace peftrun {

// A router sends each token to some of many MLPs, and their outputs are summed by weight.
class MixtureOfExperts final : public FeedForward {
 public:
  MixtureOfExperts(BlockParameters& parameters, const ExpertsConfig& config);

  const ExpertsConfig& config() const { return experts_.config(); }
  Tensor forward(const Tensor& x, const BlockCall& call, LinearOutput output) const override;
  Flops flops() const override;
  void count_memory(const BlockParameters& parameters, MemoryLedger& ledger) const override;

 private:
  BlockParameters::Handle router_;
  RoutedExperts experts_;
  std::optional<Mlp> shared_;
  BlockParameters::Handle shared_gate_;
};

}  // namespace peftrun
