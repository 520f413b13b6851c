#pragma once

#include <span>
#include <vector>

#include "ops/linear/linear.hpp"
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

// Which rows belong to which expert, where a row is one token at one of its experts. The counts are private
// to this op, so no caller depends on their being on the host.
class ExpertGroups {
 public:
  // Expert `first_expert + i` has the next counts[i] rows. `row_keys` key dropout, and are undefined in
  // evaluation.
  ExpertGroups(size_t first_expert, std::span<const int64_t> counts, Tensor row_keys, const Compute& compute)
      : first_expert_(first_expert), counts_(counts), row_keys_(std::move(row_keys)), compute_(compute) {}

  // One projection of these experts, with their adapters, as one autograd node: [rows, in] -> [rows, out]. An
  // expert with no row is not read. The layers and `weights` must outlive the graph.
  Tensor grouped_linear(const Tensor& rows, std::span<const std::vector<LinearLayer>* const> by_expert,
                        const WeightSource& weights) const;

 private:
  size_t first_expert_;
  std::span<const int64_t> counts_;
  Tensor row_keys_;
  Compute compute_;
};

// From some experts' inputs, [rows, hidden], to their outputs.
using RunExperts = std::function<Tensor(Tensor rows, const ExpertGroups& groups)>;

// Running all at once holds every expert's intermediate rows together.
enum class ExpertSchedule { kAllAtOnce, kOneAtATime };

// Sorts the tokens by expert, which waits once for the device, runs the experts, and gives each token's
// weighted sum. x and the result: [tokens, hidden].
Tensor mix_experts(const Tensor& x, const Routing& routing, int64_t experts, const Tensor& token_keys,
                   ExpertSchedule schedule, const RunExperts& run, const Compute& compute);

}  // namespace peftrun
