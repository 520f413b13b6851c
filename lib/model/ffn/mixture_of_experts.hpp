#pragma once

#include "model/ffn/routed_experts.hpp"

namespace peftrun {

// A router sends each token to some of many MLPs, and their outputs are summed by weight.
class MixtureOfExperts final : public RoutedFeedForward {
 public:
  MixtureOfExperts(BlockParameters& parameters, const ExpertsConfig& config);

  Routed before_experts(const Tensor& x, const BlockCall& call) const override;
  const RoutedExperts& experts() const override { return experts_; }
  Tensor after_experts(const Tensor& mixed, const Tensor& carried, const BlockCall& call) const override;
  bool reads_experts_output() const override { return latent_out_.has_value(); }
  Flops flops() const override;
  void count_memory(const BlockParameters& parameters, MemoryLedger& ledger) const override;

 private:
  using Handle = BlockParameters::Handle;

  Handle router_;
  RoutedExperts experts_;
  std::optional<Handle> choice_bias_;
  std::optional<Handle> latent_in_;
  std::optional<Handle> latent_out_;
  std::optional<Mlp> shared_;
  std::optional<Handle> shared_gate_;
};

}  // namespace peftrun
