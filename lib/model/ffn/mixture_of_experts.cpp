#include "model/ffn/mixture_of_experts.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "ops/experts.hpp"

namespace peftrun {

MixtureOfExperts::MixtureOfExperts(BlockParameters& parameters, ExpertsConfig config)
    : config_(std::move(config)),
      router_(parameters.linears({config_.path + ".gate"}, config_.expert.hidden, {config_.count},
                                 Module::Part::kRouter)) {
  const MlpConfig& mlp = config_.expert;
  for (int64_t expert = 0; expert < config_.count; ++expert) {
    const auto declare = [&](LayerNames names, int64_t in, const std::vector<int64_t>& outs) {
      for (std::string& name : names) name = fmt::format("{}.experts.{}.{}", config_.path, expert, name);
      return parameters.linears(names, in, outs, Module::Part::kExpert, mlp.bias);
    };
    in_.push_back(declare(mlp.in, mlp.hidden, mlp.in_widths()));
    out_.push_back(declare({mlp.out}, mlp.width, {mlp.hidden}));
  }
}

// The routing weights' gradient needs the experts' outputs, so those are always computed.
Tensor MixtureOfExperts::forward(const Tensor& x, const BlockCall& call, LinearOutput /*output*/) const {
  const ExpertGroups groups(
      route_top_k(call.linear(router_, x), config_.top_k, config_.normalizes, call.batch.balance.get()),
      config_.count, call.batch.token_keys, call.compute);
  const auto project = [&](const ByExpert& handles, const Tensor& rows) {
    std::vector<const std::vector<LinearLayer>*> layers(handles.size());
    std::ranges::transform(handles, layers.begin(),
                           [&](auto handle) { return &call.groups[handle.index].linears; });
    return groups.grouped_linear(rows, layers, call.weights);
  };
  Tensor rows = groups.dispatch(x);  // Each step frees the one before.
  rows = project(in_, rows);
  rows = activate(rows, config_.expert.activation, config_.expert.gated, call.compute);
  rows = project(out_, rows);
  return groups.combine(rows);
}

Flops MixtureOfExperts::flops() const {
  return {Flops::kPerFrozenWeight *
          (config_.expert.hidden * config_.count + config_.top_k * config_.expert.weights())};
}

void MixtureOfExperts::count_memory(const BlockParameters& parameters, MemoryLedger& ledger) const {
  constexpr double kChoiceBytes = 48;  // Its indices and weights.
  const double k = real(config_.top_k);
  const auto project = [&](const ByExpert& handles, const Cost& rows) {
    std::vector<const Modules*> layers(handles.size());
    std::ranges::transform(handles, layers.begin(), [&](auto handle) { return &parameters[handle]; });
    return ledger.grouped_linear(layers, config_.top_k, rows);
  };
  ledger.linear(parameters[router_], {}, /*is_input_saved=*/false);
  ledger.save(kToken * (2 * kFloat * real(config_.count) + kChoiceBytes * k));
  const Cost hidden = ledger.matrix(config_.expert.hidden);
  const Cost inner = ledger.matrix(config_.expert.width) * k;
  count_activation(project(in_, hidden * k), inner, ledger);
  const Cost outputs = project(out_, inner);
  ledger.forward(outputs + hidden);
  ledger.save(outputs);
  ledger.backward(outputs);
}

}  // namespace peftrun
