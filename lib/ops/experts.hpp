#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "ops/linear/projection.hpp"
#include "ops/routing.hpp"

namespace peftrun {

// Many MLPs. The projections and `weights` must outlive the graph.
struct Experts {
  std::vector<const Projection*> in;  // By expert.
  std::vector<const Projection*> out;
  std::function<Tensor(const Tensor&)> activate;
  // Wide experts take turns, since all their intermediate rows together would outgrow the rest of the block.
  bool are_wide = false;
  const WeightSource& weights;
  bool weighs_inputs = false;  // The routing weights multiply the experts' inputs, and not their outputs.
  // Set if these are only some of the router's experts, from this one on. The others add nothing, and at
  // least one choice must be among these.
  std::optional<int64_t> first;
};

// Sorts the tokens by expert, runs the experts, and gives each token's weighted sum. x and the result:
// [tokens, hidden]. Each projection of all experts is one FusedLinear where it can be. Otherwise each expert
// has its own GEMMs, and the host waits for the device once. So it does for only some of the experts, unless
// the choices are on the host already.
Tensor mix_experts(const Tensor& x, const Routing& routing, const Experts& experts, const Tensor& token_keys,
                   const Compute& compute);

}  // namespace peftrun
