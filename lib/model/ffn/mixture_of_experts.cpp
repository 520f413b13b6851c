#include "model/ffn/mixture_of_experts.hpp"

#include <ATen/TensorOperators.h>

namespace peftrun {

MixtureOfExperts::MixtureOfExperts(BlockParameters& parameters, const ExpertsConfig& config)
    : router_(parameters.linears({config.router}, config.expert.hidden, {config.count}, Module::Part::kRouter,
                                 config.router_bias)),
      experts_(parameters, config) {
  if (!config.shared) return;
  shared_.emplace(parameters, *config.shared);
  shared_gate_ =
      parameters.linears({"mlp.shared_expert_gate"}, config.expert.hidden, {1}, Module::Part::kGate);
}

// The gradients of the routing weights and of the gate need the experts' outputs, so those are always
// computed.
Tensor MixtureOfExperts::forward(const Tensor& x, const BlockCall& call, LinearOutput /*output*/) const {
  Tensor routed = experts_.forward(x, experts_.route(call.linear(router_, x), call), call);
  if (!shared_) return routed;
  return routed.addcmul(call.linear(shared_gate_, x).sigmoid(),
                        shared_->forward(x, call, LinearOutput::kRead));
}

Flops MixtureOfExperts::flops() const {
  return {experts_.flops().per_token + (shared_ ? shared_->flops().per_token : 0)};
}

void MixtureOfExperts::count_memory(const BlockParameters& parameters, MemoryLedger& ledger) const {
  ledger.linear(parameters[router_], {}, /*is_input_saved=*/false);
  experts_.count_memory(parameters, ledger);
  if (!shared_) return;
  const Cost hidden = ledger.matrix(experts_.config().expert.hidden);
  ledger.hold(hidden);
  shared_->count_memory(parameters, ledger);
  ledger.save(hidden);
  ledger.backward(hidden * 3);
}

}  // namespace peftrun
