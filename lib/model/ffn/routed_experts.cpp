#include "model/ffn/routed_experts.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace peftrun {

RoutedExperts::RoutedExperts(BlockParameters& parameters, ExpertsConfig config) : config_(std::move(config)) {
  const MlpConfig& mlp = config_.expert;
  for (int64_t expert = 0; expert < config_.count; ++expert) {
    const auto declare = [&](LayerNames names, int64_t in, const std::vector<int64_t>& outs) {
      for (std::string& name : names) name = fmt::format("{}.{}.{}", config_.path, expert, name);
      return parameters.linears(names, in, outs, Module::Part::kExpert, mlp.bias);
    };
    in_.push_back(declare(mlp.in, mlp.hidden, mlp.in_widths()));
    out_.push_back(declare({mlp.out}, mlp.width, {mlp.hidden}));
  }
}

Tensor RoutedExperts::forward(const Tensor& x, const Routing& routing, const BlockCall& call) const {
  const auto layers_of = [&](const ByExpert& handles) {
    std::vector<const std::vector<LinearLayer>*> layers(handles.size());
    std::ranges::transform(handles, layers.begin(),
                           [&](auto handle) { return &call.groups[handle.index].linears; });
    return layers;
  };
  // Each step frees the one before.
  const RunExperts run = [&, in = layers_of(in_), out = layers_of(out_)](Tensor rows,
                                                                         const ExpertGroups& groups) {
    rows = groups.grouped_linear(rows, in, call.weights);
    rows = config_.clamp ? clamped_swiglu(rows, *config_.clamp, call.compute)
                         : activate(rows, config_.expert.activation, config_.expert.gated, call.compute);
    return groups.grouped_linear(std::exchange(rows, {}), out, call.weights);
  };
  return mix_experts(x, routing, config_.count, call.batch.token_keys,
                     runs_all_at_once() ? ExpertSchedule::kAllAtOnce : ExpertSchedule::kOneAtATime, run,
                     call.compute);
}

Flops RoutedExperts::flops() const {
  return {Flops::kPerFrozenWeight *
          (config_.expert.hidden * config_.count + config_.top_k * config_.expert.weights())};
}

void RoutedExperts::count_memory(const BlockParameters& parameters, MemoryLedger& ledger) const {
  constexpr double kChoiceBytes = 48;  // Its indices and weights.
  const double k = real(config_.top_k);
  const Cost hidden = ledger.matrix(config_.expert.hidden);
  // With `rows` for each token.
  const auto run = [&](int64_t rows, const Cost& inputs, const Cost& beside) {
    const auto project = [&](const ByExpert& handles, const Cost& live) {
      std::vector<const Modules*> layers(handles.size());
      std::ranges::transform(handles, layers.begin(), [&](auto handle) { return &parameters[handle]; });
      return ledger.grouped_linear(layers, rows, live, beside);
    };
    const Cost inner = ledger.matrix(config_.expert.width) * real(rows);
    count_activation(project(in_, inputs), inner, beside, ledger);
    project(out_, inner);
  };
  ledger.save(kToken * (2 * kFloat * real(config_.count) + kChoiceBytes * k));
  if (runs_all_at_once()) {
    run(config_.top_k, hidden * k, {});
    ledger.forward(hidden * (k + 1));
  } else {
    // At worst k experts get all tokens. The others' rows wait as inputs or outputs, or as their gradients.
    for (int64_t choice = 0; choice < config_.top_k; ++choice) run(1, {}, hidden * (2 * k - 1));
    ledger.forward(hidden * (3 * k + 1));  // The inputs, the outputs, their joined copy and its sum.
  }
  ledger.save(hidden * k);
  ledger.backward(hidden * k);
}

}  // namespace peftrun
