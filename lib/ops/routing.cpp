#include "ops/routing.hpp"

#include <ATen/TensorOperators.h>

#include <limits>

namespace peftrun {
namespace {

Tensor choose_experts(Tensor scores, const RoutingRule& rule) {
  if (rule.chosen_groups < rule.groups) {
    const Tensor by_group = scores.unflatten(1, {rule.groups, -1});
    const Tensor group_scores = std::get<0>(by_group.topk(2, 2)).sum(2);
    const Tensor best = std::get<1>(group_scores.topk(rule.chosen_groups, 1));
    const Tensor is_left_out = scores.new_ones(group_scores.sizes(), at::kBool).scatter_(1, best, false);
    scores =
        by_group.masked_fill(is_left_out.unsqueeze(2), -std::numeric_limits<float>::infinity()).flatten(1);
  }
  return std::get<1>(scores.topk(rule.top_k, 1));
}

// Where it can, it reads only the chosen logits. The others then get no gradient at all, where AdamW would
// magnify rounding errors into updates.
Tensor weigh_choices(const Tensor& logits, const Tensor& choices, const RoutingRule& rule) {
  if (!rule.is_sigmoid)
    return rule.normalizes ? logits.gather(1, choices).softmax(1) : logits.softmax(1).gather(1, choices);
  const Tensor scores = logits.gather(1, choices).sigmoid();
  return rule.normalizes ? scores / (scores.sum(1, /*keepdim=*/true) + rule.epsilon) : scores;
}

}  // namespace

Routing route_top_k(const Tensor& logits, const RoutingRule& rule, const Tensor& choice_bias,
                    RouterBalance* balance) {
  // In 16 bits, CUDA's backward pass of a gather writes whole words, and so past an odd number of logits.
  const Tensor wide = logits.to(at::kFloat);
  const Tensor scores = rule.is_sigmoid ? wide.detach().sigmoid() : wide.detach().softmax(1);
  const Tensor choices = choose_experts(choice_bias.defined() ? scores + choice_bias : scores, rule);
  const Tensor weights =
      weigh_choices(balance != nullptr ? balance->observe(wide, rule.top_k) : wide, choices, rule);
  return {choices, rule.scale == 1 ? weights : weights * rule.scale};
}

}  // namespace peftrun
