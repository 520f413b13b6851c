#pragma once

#include <optional>

#include "model/ffn/mlp.hpp"
#include "ops/experts.hpp"

namespace peftrun {

// A narrower space in which the routed experts work, between two linear layers.
struct ExpertLatent {
  int64_t hidden = 0;  // The model's. The experts' own is the latent size.
  std::string in;
  std::string out;
  Bias bias;
};

struct ExpertsConfig {
  int64_t count = 0;
  RoutingRule routing;
  std::string path = "mlp.experts";  // Holds them by number.
  MlpConfig expert;                  // With names within an expert.
  std::optional<SwigluClamp> clamp;  // In place of the expert's activation.
  bool weighs_inputs = false;        // As Experts'.

  std::string router = "mlp.gate";
  Bias router_bias;
  std::string choice_bias;          // The tensor that route_top_k() takes as such, if there is one.
  std::optional<MlpConfig> shared;  // An expert for all tokens,
  std::string shared_gate;          // behind the sigmoid of this linear layer, if there is one.
  std::optional<ExpertLatent> latent;

  int64_t hidden() const { return latent ? latent->hidden : expert.hidden; }
};

// Some experts of a block, from `first` up to `end`.
struct ExpertRange {
  int64_t first = 0;
  int64_t end = 0;
};

// Many MLPs, of which each token passes through some.
class RoutedExperts {
 public:
  RoutedExperts(BlockParameters& parameters, ExpertsConfig config);

  const ExpertsConfig& config() const { return config_; }
  Modules modules_of(const BlockParameters& parameters, int64_t expert) const;

  // The weighted sum of the chosen experts' outputs, or of those in `range`. x and the result: [tokens, the
  // experts' hidden size].
  Tensor forward(const Tensor& x, const Routing& routing, const BlockCall& call,
                 std::optional<ExpertRange> range = {}) const;

  // Both include the routing, and flops() the router too.
  Flops flops() const;
  void count_memory(const BlockParameters& parameters, MemoryLedger& ledger) const;

 private:
  using ByExpert = std::vector<BlockParameters::Handle>;

  // Up to the hidden size, the intermediate rows of all experts take no more room than their inputs and
  // outputs.
  bool are_wide() const { return config_.expert.width > config_.hidden(); }

  ExpertsConfig config_;
  ByExpert in_;
  ByExpert out_;
};

// A feed-forward around routed experts. A pass can run its three steps apart, so that the experts need not
// all be gathered at once.
class RoutedFeedForward : public FeedForward {
 public:
  struct Routed {
    Tensor x;  // What the experts read.
    Routing routing;
    Tensor carried;  // For after_experts(); may be undefined.
  };

  virtual Routed before_experts(const Tensor& x, const BlockCall& call) const = 0;
  virtual const RoutedExperts& experts() const = 0;
  virtual Tensor after_experts(const Tensor& mixed, const Tensor& carried, const BlockCall& call) const = 0;
  // Whether the backward pass of after_experts() needs the values of `mixed`.
  virtual bool reads_experts_output() const = 0;

  // The gradient of the routing weights needs the experts' outputs, so those are always computed.
  Tensor forward(const Tensor& x, const BlockCall& call, LinearOutput /*output*/) const final {
    const Routed routed = before_experts(x, call);
    return after_experts(experts().forward(routed.x, routed.routing, call), routed.carried, call);
  }
};

}  // namespace peftrun
