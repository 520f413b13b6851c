#pragma once

#include <optional>

#include "model/ffn/mlp.hpp"
#include "ops/experts.hpp"

namespace peftrun {

struct ExpertsConfig {
  int64_t count = 0;
  int64_t top_k = 0;
  bool normalizes = true;            // Whether the chosen experts' probabilities are scaled to sum to 1.
  std::string path = "mlp.experts";  // Holds them by number.
  MlpConfig expert;                  // With names within an expert.
  std::optional<SwigluClamp> clamp;  // In place of the expert's activation.

  std::string router = "mlp.gate";
  Bias router_bias;
  std::optional<MlpConfig> shared;  // An expert for all tokens, behind the sigmoid of mlp.shared_expert_gate.
};

// Many MLPs, of which each token passes through some.
class RoutedExperts {
 public:
  RoutedExperts(BlockParameters& parameters, ExpertsConfig config);

  const ExpertsConfig& config() const { return config_; }

  // logits: [tokens, experts].
  Routing route(const Tensor& logits, const BlockCall& call) const {
    return route_top_k(logits, config_.top_k, config_.normalizes, call.batch.balance.get());
  }
  // The weighted sum of the chosen experts' outputs. x and the result: [tokens, hidden].
  Tensor forward(const Tensor& x, const Routing& routing, const BlockCall& call) const;

  // Both include the routing, and flops() the router too.
  Flops flops() const;
  void count_memory(const BlockParameters& parameters, MemoryLedger& ledger) const;

 private:
  using ByExpert = std::vector<BlockParameters::Handle>;

  // Up to the hidden size, the intermediate rows of all experts take no more room than their inputs and
  // outputs.
  bool are_wide() const { return config_.expert.width > config_.expert.hidden; }

  ExpertsConfig config_;
  ByExpert in_;
  ByExpert out_;
};

}  // namespace peftrun
