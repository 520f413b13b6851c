#pragma once

#include <array>
#include <limits>
#include <optional>

#include "model/mixers/causal_convolution.hpp"
#include "ops/recurrent/ssd.hpp"

namespace peftrun {

struct Mamba2Config {
  enum class Norm { kNone, kBeforeGate, kAfterGate };

  std::string path = "mamba";
  int64_t hidden = 0;
  SsdShape shape;
  int64_t conv_width = 0;
  bool has_conv_bias = true;
  Bias in_bias;
  Bias out_bias;
  Norm norm = Norm::kAfterGate;
  double least_step = 0;
  double most_step = std::numeric_limits<double>::infinity();
  std::array<double, 5> multipliers{1, 1, 1, 1, 1};  // Of in_proj's outputs: the gate, x, b, c and the steps.
};

// A causal convolution, Mamba-2's scan, and a gate with an RMSNorm for each group of heads.
class Mamba2 final : public Mixer {
 public:
  Mamba2(BlockParameters& parameters, Mamba2Config config);

  const Mamba2Config& config() const { return config_; }

  Tensor forward(const Tensor& x, const BlockCall& call) const override;
  CacheShape cache_shape() const override;
  Flops flops() const override;
  void count_memory(const BlockParameters& parameters, MemoryLedger& ledger) const override;

 private:
  using Handle = BlockParameters::Handle;

  struct Projections {
    Tensor gate;
    Tensor xbc;
    Tensor step;  // Float32, and ready for the scan.
  };

  int64_t projected_width() const;
  Projections project(const Tensor& x, const BlockCall& call) const;
  Tensor norm_if(Mamba2Config::Norm place, const Tensor& y, const BlockCall& call) const;

  // The convolution and the scan, whose output is left for the next op to count. `ahead` exists beside them
  // on the way forward, and `back` on the way back.
  void count_scan(MemoryLedger& ledger, const Cost& ahead, const Cost& back) const;

  Mamba2Config config_;
  Handle in_;
  CausalConvolution convolution_;
  RecurrentState state_;
  Handle a_log_;
  Handle dt_bias_;
  Handle skip_;
  std::optional<Handle> norm_;
  Handle out_;
};

}  // namespace peftrun
