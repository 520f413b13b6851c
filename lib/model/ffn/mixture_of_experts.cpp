#include "model/ffn/mixture_of_experts.hpp"

#include <ATen/TensorOperators.h>

namespace peftrun {

MixtureOfExperts::MixtureOfExperts(BlockParameters& parameters, const ExpertsConfig& config)
    : router_(parameters.linears({config.router}, config.hidden(), {config.count}, Module::Part::kRouter,
                                 config.router_bias)),
      experts_(parameters, config) {
  // Near 1, sigmoids of 16-bit logits tie so often that the choice would change.
  if (config.routing.is_sigmoid) parameters.keep_float32(router_);
  if (!config.choice_bias.empty()) choice_bias_ = parameters.tensor(config.choice_bias, {config.count});
  if (const std::optional<ExpertLatent>& latent = config.latent) {
    const int64_t narrow = config.expert.hidden;
    latent_in_ = parameters.linears({latent->in}, latent->hidden, {narrow}, Module::Part::kMlp, latent->bias);
    latent_out_ =
        parameters.linears({latent->out}, narrow, {latent->hidden}, Module::Part::kMlp, latent->bias);
  }
  if (config.shared) shared_.emplace(parameters, *config.shared);
  if (!config.shared_gate.empty())
    shared_gate_ = parameters.linears({config.shared_gate}, config.hidden(), {1}, Module::Part::kGate);
}

RoutedFeedForward::Routed MixtureOfExperts::before_experts(const Tensor& x, const BlockCall& call) const {
  const RoutingRule& rule = experts_.config().routing;
  const Routing routing =
      route_top_k(rule.is_sigmoid ? call.float32_linear(router_, x) : call.linear(router_, x), rule,
                  choice_bias_ ? call.tensor(*choice_bias_).flatten() : Tensor(), call.batch.balance.get());
  return {latent_in_ ? call.linear(*latent_in_, x) : x, routing, shared_ ? x : Tensor()};
}

Tensor MixtureOfExperts::after_experts(const Tensor& mixed, const Tensor& carried,
                                       const BlockCall& call) const {
  Tensor routed = latent_out_ ? call.linear(*latent_out_, mixed) : mixed;
  if (!shared_) return routed;
  const Tensor shared = shared_->forward(carried, call, LinearOutput::kRead);
  return shared_gate_ ? routed.addcmul(call.linear(*shared_gate_, carried).sigmoid(), shared)
                      : routed + shared;
}

Flops MixtureOfExperts::flops() const {
  const ExpertsConfig& config = experts_.config();
  const int64_t latent_weights = config.latent ? 2 * config.hidden() * config.expert.hidden : 0;
  return {experts_.flops().per_token + Flops::kPerFrozenWeight * latent_weights +
          (shared_ ? shared_->flops().per_token : 0)};
}

void MixtureOfExperts::count_memory(const BlockParameters& parameters, MemoryLedger& ledger) const {
  const ExpertsConfig& config = experts_.config();
  const Cost hidden = ledger.matrix(config.hidden());
  ledger.linear(parameters[router_], {}, /*is_input_saved=*/false);
  if (const Cost widened = kToken * kFloat * real(config.hidden());
      config.routing.is_sigmoid && !hidden.covers(widened)) {
    ledger.save(widened);
    ledger.backward(widened * 2);
  }
  if (latent_in_) ledger.hold(ledger.linear(parameters[*latent_in_], {}, /*is_input_saved=*/false));
  experts_.count_memory(parameters, ledger);
  if (latent_out_)
    ledger.linear(parameters[*latent_out_], ledger.matrix(config.expert.hidden), /*is_input_saved=*/false);
  if (!shared_) return;
  ledger.hold(hidden);
  shared_->count_memory(parameters, ledger);
  if (shared_gate_) ledger.save(hidden);
  ledger.backward(hidden * 3);
}

}  // namespace peftrun
