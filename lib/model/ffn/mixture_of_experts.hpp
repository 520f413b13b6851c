#pragma once

#include "model/ffn/mlp.hpp"

namespace peftrun {

struct ExpertsConfig {
  int64_t count = 0;
  int64_t top_k = 0;
  bool normalizes = true;    // Whether the chosen experts' probabilities are scaled to sum to 1.
  std::string path = "mlp";  // Holds the router, `gate`, and `experts.N`.
  MlpConfig expert;          // With names within `experts.N`.
};

// A router sends each token to some of many MLPs, and their outputs are summed by weight.
class MixtureOfExperts final : public FeedForward {
 public:
  MixtureOfExperts(BlockParameters& parameters, ExpertsConfig config);

  Tensor forward(const Tensor& x, const BlockCall& call, LinearOutput output) const override;
  Flops flops() const override;
  void count_memory(const BlockParameters& parameters, MemoryLedger& ledger) const override;

 private:
  using ByExpert = std::vector<BlockParameters::Handle>;

  // Up to the hidden size, the intermediate rows of all experts take no more room than their inputs and
  // outputs.
  bool runs_all_at_once() const { return config_.expert.width <= config_.expert.hidden; }

  ExpertsConfig config_;
  BlockParameters::Handle router_;
  ByExpert in_;
  ByExpert out_;
};

}  // namespace peftrun
