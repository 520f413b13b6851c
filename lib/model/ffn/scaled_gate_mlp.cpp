#include "model/ffn/scaled_gate_mlp.hpp"

#include "ops/scale_sections.hpp"

namespace peftrun {

ScaledGateMlp::ScaledGateMlp(BlockParameters& parameters, const MlpConfig& config, double gate_scale)
    : config_(config),
      gate_scale_(gate_scale),
      in_(parameters.linears(config.in, config.hidden, config.in_widths(), Module::Part::kMlp, config.bias)),
      out_(parameters.linears({config.out}, config.width, {config.hidden}, Module::Part::kMlp, config.bias)) {
}

Tensor ScaledGateMlp::forward(const Tensor& x, const BlockCall& call, LinearOutput output) const {
  Tensor y = scale_sections(call.linear(in_, x), {{config_.width, gate_scale_}, {config_.width, 1}});
  y = activate(y, config_.activation, /*gated=*/true, call.compute);
  return call.linear(out_, y, output);
}

void ScaledGateMlp::count_memory(const BlockParameters& parameters, MemoryLedger& ledger) const {
  const Cost inner = ledger.matrix(config_.width);
  const Cost wide = ledger.linear(parameters[in_], {}, /*is_input_saved=*/false);
  ledger.forward(wide * 2);
  ledger.backward(wide * 2);
  count_activation(config_, wide, inner, {}, ledger);
  ledger.linear(parameters[out_], inner, /*is_input_saved=*/false);
}

}  // namespace peftrun
