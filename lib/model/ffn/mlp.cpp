#include "model/ffn/mlp.hpp"

namespace peftrun {

Mlp::Mlp(BlockParameters& parameters, MlpConfig config)
    : config_(std::move(config)),
      in_(parameters.linears(config_.in, config_.hidden, config_.in_widths(), Module::Part::kMlp,
                             config_.bias)),
      out_(parameters.linears({config_.out}, config_.width, {config_.hidden}, Module::Part::kMlp,
                              config_.bias)) {}

Tensor Mlp::forward(const Tensor& x, const BlockCall& call, LinearOutput output) const {
  const Tensor inner = activate(call.linear(in_, x), config_.activation, config_.gated, call.compute);
  return call.linear(out_, inner, output);
}

void Mlp::count_memory(const BlockParameters& parameters, MemoryLedger& ledger) const {
  const Cost inner = ledger.matrix(config_.width);
  count_activation(ledger.linear(parameters[in_], {}, /*is_input_saved=*/false, /*is_output_saved=*/true),
                   inner, {}, ledger);
  ledger.linear(parameters[out_], inner, /*is_input_saved=*/false);
}

void count_activation(const Cost& wide, const Cost& inner, const Cost& beside, MemoryLedger& ledger) {
  ledger.forward(beside + wide + inner);
  ledger.save(wide);
  ledger.backward(beside + inner + wide);
}

}  // namespace peftrun
