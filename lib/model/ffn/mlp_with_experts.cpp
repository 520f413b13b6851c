#include "model/ffn/mlp_with_experts.hpp"

#include <ATen/TensorOperators.h>

#include <cmath>

namespace peftrun {

MlpWithExperts::MlpWithExperts(BlockParameters& parameters, const MlpConfig& mlp,
                               const ExpertsConfig& experts)
    : hidden_(mlp.hidden),
      epsilon_(parameters.norms().epsilon),
      pre_mlp_norm_(parameters.norm("pre_feedforward_layernorm", hidden_)),
      mlp_(parameters, mlp),
      post_mlp_norm_(parameters.norm("post_feedforward_layernorm_1", hidden_)),
      router_scale_(parameters.tensor("router.scale", {hidden_})),
      router_(parameters.linears({"router.proj"}, hidden_, {experts.count}, Module::Part::kGate)),
      expert_scales_(parameters.tensor("router.per_expert_scale", {experts.count})),
      pre_experts_norm_(parameters.norm("pre_feedforward_layernorm_2", hidden_)),
      experts_(parameters, experts),
      post_experts_norm_(parameters.norm("post_feedforward_layernorm_2", hidden_)) {}

Routing MlpWithExperts::route(const Tensor& x, const BlockCall& call) const {
  const Tensor scale = (call.tensor(router_scale_).flatten() / std::sqrt(real(hidden_))).to(x.scalar_type());
  Routing routing = route_top_k(call.linear(router_, call.weightless_norm(x, epsilon_) * scale),
                                experts_.config().routing, {}, call.batch.balance.get());
  routing.weights = routing.weights * call.tensor(expert_scales_).take(routing.choices);
  return routing;
}

RoutedFeedForward::Routed MlpWithExperts::before_experts(const Tensor& x, const BlockCall& call) const {
  const Tensor dense =
      call.norm(post_mlp_norm_, mlp_.forward(call.norm(pre_mlp_norm_, x).normed, call, LinearOutput::kRead))
          .normed;
  const Routing routing = route(x, call);
  return {call.norm(pre_experts_norm_, x).normed, routing, dense};
}

void MlpWithExperts::count_memory(const BlockParameters& parameters, MemoryLedger& ledger) const {
  const Cost hidden = ledger.matrix(hidden_);
  ledger.norm_of_new(parameters[pre_mlp_norm_].front(), hidden);
  ledger.hold(hidden);  // Each branch's input in turn.
  mlp_.count_memory(parameters, ledger);
  ledger.norm_of_new(parameters[post_mlp_norm_].front(), hidden);
  ledger.hold(hidden);
  ledger.weightless_norm(hidden_, hidden);
  ledger.linear(parameters[router_], hidden, /*is_input_saved=*/false);
  ledger.norm(parameters[pre_experts_norm_].front(), hidden);
  experts_.count_memory(parameters, ledger);
  ledger.norm_of_new(parameters[post_experts_norm_].front(), hidden);
}

}  // namespace peftrun
