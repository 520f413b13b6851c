#pragma once

#include <functional>
#include <vector>

#include "ops/linear/projection.hpp"
#include "ops/router_balance.hpp"

namespace peftrun {

// A router's verdict.
struct Routing {
  Tensor choices;  // [tokens, k]: the experts that each token goes to.
  Tensor weights;  // [tokens, k], float32: what their outputs count for.
};

// The k experts of highest softmax probability. logits: [tokens, experts]. `normalizes` scales each token's
// weights to sum to 1. `balance` may be null.
Routing route_top_k(const Tensor& logits, int64_t k, bool normalizes, RouterBalance* balance);

// Many MLPs. The projections and `weights` must outlive the graph.
struct Experts {
  std::vector<const Projection*> in;  // By expert.
  std::vector<const Projection*> out;
  std::function<Tensor(const Tensor&)> activate;
  // Wide experts take turns, since all their intermediate rows together would outgrow the rest of the block.
  bool are_wide = false;
  const WeightSource& weights;
};

// Sorts the tokens by expert, runs the experts, and gives each token's weighted sum. x and the result:
// [tokens, hidden]. Each projection of all experts is one FusedLinear where it can be. Otherwise each expert
// has its own GEMMs, and the host waits for the device once.
Tensor mix_experts(const Tensor& x, const Routing& routing, const Experts& experts, const Tensor& token_keys,
                   const Compute& compute);

}  // namespace peftrun
