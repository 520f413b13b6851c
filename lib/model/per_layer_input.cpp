#include "model/per_layer_input.hpp"

#include <ATen/TensorOperators.h>
#include <fmt/format.h>

#include <cmath>
#include <numbers>

namespace peftrun {

PerLayerInput::PerLayerInput(BlockParameters& parameters, const PerLayerInputConfig& config)
    : config_(config), layer_(parameters.layer()) {
  constexpr Module::Part kPart = Module::Part::kOther;
  if (layer_ == 0) {
    const std::string decoder = fmt::format("/{}", config.decoder_prefix);
    model_projection_ = parameters.linears({decoder + "per_layer_model_projection"}, config.hidden,
                                           {config.layers * config.width}, kPart);
    projection_norm_ = parameters.norm(decoder + "per_layer_projection_norm", config.width);
  }
  gate_ = parameters.linears({"per_layer_input_gate"}, config.hidden, {config.width}, kPart);
  projection_ = parameters.linears({"per_layer_projection"}, config.width, {config.hidden}, kPart);
  norm_ = parameters.norm("post_per_layer_input_norm", config.hidden);
}

void PerLayerInput::prepare(const Tensor& embedded, const BlockCall& call) const {
  if (layer_ != 0) return;
  Tensor& inputs = call.shared.front();
  const Tensor projected = call.linear(model_projection_, embedded) * (1 / std::sqrt(real(config_.hidden)));
  const Tensor normed = call.norm(projection_norm_, projected.view({-1, config_.width})).normed;
  const Tensor rows = inputs.detach() * inputs.new_full({1}, std::sqrt(real(config_.width)));
  inputs = (normed.view(rows.sizes()) + rows) * (1 / std::numbers::sqrt2);
}

Tensor PerLayerInput::forward(const Tensor& x, const BlockCall& call) const {
  const Tensor gate = activate(call.linear(gate_, x), config_.activation, /*gated=*/false, call.compute);
  const Tensor own = call.shared.front().narrow(1, layer_ * config_.width, config_.width);
  return call.norm(norm_, call.linear(projection_, gate * own)).normed;
}

void PerLayerInput::count_preparation(const BlockParameters& parameters, MemoryLedger& ledger) const {
  if (layer_ != 0) return;
  const Cost inputs = ledger.linear(parameters[model_projection_], {}, /*is_input_saved=*/true);
  ledger.norm_of_new(parameters[projection_norm_].front(), inputs);
  ledger.forward(inputs * 4);
  ledger.share(inputs);
}

void PerLayerInput::count_memory(const BlockParameters& parameters, MemoryLedger& ledger) const {
  const Cost hidden = ledger.matrix(config_.hidden);
  const Cost gate = ledger.linear(parameters[gate_], {}, /*is_input_saved=*/false);
  ledger.save(gate * 2);
  ledger.backward(gate * real(config_.layers) *
                  2);  // The inputs' gradient, mostly zeros, and the sum so far.
  ledger.linear(parameters[projection_], gate * 2, /*is_input_saved=*/false);
  ledger.norm_of_new(parameters[norm_].front(), hidden);
}

}  // namespace peftrun
