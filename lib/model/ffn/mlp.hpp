#pragma once

#include "model/sublayer.hpp"
#include "ops/activation.hpp"

namespace peftrun {

struct MlpConfig {
  int64_t hidden = 0;
  int64_t width = 0;
  Activation activation = Activation::kSilu;
  bool gated = true;
  double limit = 0;  // If above 0, that of limit_swiglu_inputs().

  LayerNames in{"mlp.gate_proj", "mlp.up_proj"};
  std::string out = "mlp.down_proj";
  Bias bias;
  bool uses_xielu = false;  // In place of `activation`, without a gate, and with parameters in mlp.act_fn.

  std::vector<int64_t> in_widths() const { return std::vector(gated ? 2 : 1, width); }
  int64_t weights() const { return hidden * width * (gated ? 3 : 2); }
};

class Mlp final : public FeedForward {
 public:
  Mlp(BlockParameters& parameters, MlpConfig config);

  const MlpConfig& config() const { return config_; }
  Tensor forward(const Tensor& x, const BlockCall& call, LinearOutput output) const override;
  Flops flops() const override { return {Flops::kPerFrozenWeight * config_.weights()}; }
  void count_memory(const BlockParameters& parameters, MemoryLedger& ledger) const override;

 private:
  Tensor activated(const Tensor& x, const BlockCall& call) const;

  MlpConfig config_;
  BlockParameters::Handle in_;
  BlockParameters::Handle out_;
  std::vector<BlockParameters::Handle> xielu_;  // alpha_p, alpha_n, beta and eps.
};

// What lies between an MLP's two matmuls, unless that is xIELU.
Tensor activate(const Tensor& x, const MlpConfig& config, const Compute& compute);

// From `wide` to `inner`.
void count_activation(const MlpConfig& config, const Cost& wide, const Cost& inner, const Cost& beside,
                      MemoryLedger& ledger);

}  // namespace peftrun
