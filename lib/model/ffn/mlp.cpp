#include "model/ffn/mlp.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/softplus.h>

namespace peftrun {

Mlp::Mlp(BlockParameters& parameters, MlpConfig config)
    : config_(std::move(config)),
      in_(parameters.linears(config_.in, config_.hidden, config_.in_widths(), Module::Part::kMlp,
                             config_.bias)),
      out_(parameters.linears({config_.out}, config_.width, {config_.hidden}, Module::Part::kMlp,
                              config_.bias)) {
  if (!config_.uses_xielu) return;
  xielu_ = {parameters.tensor("mlp.act_fn.alpha_p", {1}), parameters.tensor("mlp.act_fn.alpha_n", {1}),
            parameters.tensor("mlp.act_fn.beta", {}), parameters.tensor("mlp.act_fn.eps", {})};
}

Tensor Mlp::activated(const Tensor& x, const BlockCall& call) const {
  if (xielu_.empty()) return activate(x, config_, call.compute);
  const auto stored = [&](size_t which) { return call.tensor(xielu_[which]).flatten(); };
  const Tensor beta = stored(2);
  return xielu(x, at::cat({at::softplus(stored(0)), at::softplus(stored(1)) + beta, beta, stored(3)}),
               call.compute);
}

Tensor Mlp::forward(const Tensor& x, const BlockCall& call, LinearOutput output) const {
  const Tensor inner = activated(call.linear(in_, x), call);
  return call.linear(out_, inner, output);
}

void Mlp::count_memory(const BlockParameters& parameters, MemoryLedger& ledger) const {
  const Cost inner = ledger.matrix(config_.width);
  count_activation(config_,
                   ledger.linear(parameters[in_], {}, /*is_input_saved=*/false, /*is_output_saved=*/true),
                   inner, {}, ledger);
  ledger.linear(parameters[out_], inner, /*is_input_saved=*/false);
}

Tensor activate(const Tensor& x, const MlpConfig& config, const Compute& compute) {
  return activate(config.limit > 0 ? limit_swiglu_inputs(x, config.limit) : x, config.activation,
                  config.gated, compute);
}

void count_activation(const MlpConfig& config, const Cost& wide, const Cost& inner, const Cost& beside,
                      MemoryLedger& ledger) {
  if (config.limit > 0) {
    ledger.forward(beside + wide * 3);
    ledger.save(wide);
    ledger.backward(beside + wide * 3);
  }
  ledger.forward(beside + wide + inner);
  ledger.save(wide);
  ledger.backward(beside + inner + wide);
}

}  // namespace peftrun
