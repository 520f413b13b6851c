#pragma once

#include <span>
#include <vector>

#include "ops/linear.hpp"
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

// A micro-batch's tokens, sorted by expert. A row is one token at one of its experts. How many rows an expert
// has is private to this op: finding out takes one wait for the device, and no caller depends on that.
class ExpertGroups {
 public:
  // `token_keys` key dropout, and are undefined in evaluation.
  ExpertGroups(const Routing& routing, int64_t experts, const Tensor& token_keys, const Compute& compute);

  // [tokens, hidden] -> [rows, hidden]
  Tensor dispatch(const Tensor& x) const;

  // One projection of all experts, with their adapters, as one autograd node: [rows, in] -> [rows, out]. An
  // expert with no row is not read. The layers and `weights` must outlive the graph.
  Tensor grouped_linear(const Tensor& rows, std::span<const std::vector<LinearLayer>* const> by_expert,
                        const WeightSource& weights) const;

  // [rows, hidden] -> [tokens, hidden]: each token's weighted sum.
  Tensor combine(const Tensor& rows) const;

 private:
  Compute compute_;
  Tensor weights_;
  std::vector<int64_t> offsets_;  // [experts + 1]: expert e has the rows from offsets_[e] to offsets_[e + 1].
  Tensor token_of_row_;           // [rows]
  Tensor row_of_choice_;          // [tokens, k]
  Tensor row_keys_;
};

}  // namespace peftrun
