#pragma once

#include "ops/router_balance.hpp"

namespace peftrun {

// How a router's logits become choices and weights.
struct RoutingRule {
  int64_t top_k = 0;
  bool is_sigmoid = false;  // Each expert is scored by itself, and not by a softmax over all.
  bool normalizes = true;   // Whether the chosen experts' scores are divided by their sum
  double epsilon = 1e-20;   // plus this, which only sigmoids need.
  double scale = 1;         // Multiplies the weights.
  // Only experts in the best `chosen_groups` of so many equal groups are chosen. A group's score is the sum
  // of its best two.
  int64_t groups = 1;
  int64_t chosen_groups = 1;
};

// A router's verdict.
struct Routing {
  Tensor choices;  // [tokens, k]: the experts that each token goes to.
  Tensor weights;  // [tokens, k], float32: what their outputs count for.
};

// logits: [tokens, experts]. `choice_bias` is float32 [experts] or undefined: it is added to the scores for
// the choice, and stays out of the weights. `balance` may be null.
Routing route_top_k(const Tensor& logits, const RoutingRule& rule, const Tensor& choice_bias = {},
                    RouterBalance* balance = nullptr);

}  // namespace peftrun
