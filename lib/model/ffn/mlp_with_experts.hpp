#pragma once

#include "model/ffn/routed_experts.hpp"

namespace peftrun {

// Gemma 4's feed-forward: the sum of an MLP and of experts, each between two norms of its own. It takes the
// residual as it is.
class MlpWithExperts final : public RoutedFeedForward {
 public:
  MlpWithExperts(BlockParameters& parameters, const MlpConfig& mlp, const ExpertsConfig& experts);

  const MlpConfig& mlp_config() const { return mlp_.config(); }
  Routed before_experts(const Tensor& x, const BlockCall& call) const override;
  const RoutedExperts& experts() const override { return experts_; }
  Tensor after_experts(const Tensor& mixed, const Tensor& carried, const BlockCall& call) const override {
    return carried.add(call.norm(post_experts_norm_, mixed).normed);
  }
  bool reads_experts_output() const override { return true; }
  Flops flops() const override { return {mlp_.flops().per_token + experts_.flops().per_token}; }
  void count_memory(const BlockParameters& parameters, MemoryLedger& ledger) const override;

 private:
  using Handle = BlockParameters::Handle;

  Routing route(const Tensor& x, const BlockCall& call) const;

  int64_t hidden_;
  float epsilon_;
  // Constructing these declares the parameters, in this order.
  Handle pre_mlp_norm_;
  Mlp mlp_;
  Handle post_mlp_norm_;
  Handle router_scale_;
  Handle router_;
  Handle expert_scales_;
  Handle pre_experts_norm_;
  RoutedExperts experts_;
  Handle post_experts_norm_;
};

}  // namespace peftrun
