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

Modules RoutedExperts::modules_of(const BlockParameters& parameters, int64_t expert) const {
  Modules modules = parameters[in_.at(expert)];
  modules.push_back(parameters[out_.at(expert)].front());
  return modules;
}

Tensor RoutedExperts::forward(const Tensor& x, const Routing& routing, const BlockCall& call,
                              std::optional<ExpertRange> range) const {
  const ExpertRange run = range.value_or(ExpertRange{0, config_.count});
  const auto projections_of = [&](const ByExpert& handles) {
    std::vector<const Projection*> projections(run.end - run.first);
    std::transform(handles.begin() + run.first, handles.begin() + run.end, projections.begin(),
                   [&](auto handle) { return &call.groups[handle.index].projection; });
    return projections;
  };
  const auto activation = [&](const Tensor& rows) {
    return config_.clamp ? clamped_swiglu(rows, *config_.clamp, call.compute)
                         : activate(rows, config_.expert, call.compute);
  };
  return mix_experts(x, routing,
                     {projections_of(in_), projections_of(out_), activation, are_wide(), call.weights,
                      config_.weighs_inputs, range ? std::optional(run.first) : std::nullopt},
                     call.batch.token_keys, call.compute);
}

Flops RoutedExperts::flops() const {
  return {Flops::kPerFrozenWeight *
          (config_.hidden() * config_.count + config_.routing.top_k * config_.expert.weights())};
}

void RoutedExperts::count_memory(const BlockParameters& parameters, MemoryLedger& ledger) const {
  constexpr double kChoiceBytes = 48;  // Its indices and weights.
  const double k = real(config_.routing.top_k);
  const Cost hidden = ledger.matrix(config_.expert.hidden);
  const auto layers_of = [&](const ByExpert& handles) {
    std::vector<const Modules*> layers(handles.size());
    std::ranges::transform(handles, layers.begin(), [&](auto handle) { return &parameters[handle]; });
    return layers;
  };
  const std::vector<const Modules*> in = layers_of(in_);
  const std::vector<const Modules*> out = layers_of(out_);
  using Way = MemoryLedger::ExpertCall::Way;
  const Way way =
      are_wide() ? Way::kInTurn : (ledger.fuses(in) && ledger.fuses(out) ? Way::kFused : Way::kTogether);
  // With `rows` for each token.
  const auto run = [&](int64_t rows, const Cost& inputs, const Cost& beside) {
    const Cost inner = ledger.matrix(config_.expert.width) * real(rows);
    count_activation(config_.expert, ledger.expert_linear({in, way, rows, /*is_first=*/true}, inputs, beside),
                     inner, beside, ledger);
    ledger.expert_linear({out, way, rows, /*is_first=*/false}, inner, beside);
  };
  ledger.save(kToken * (2 * kFloat * real(config_.count) + kChoiceBytes * k));
  if (config_.weighs_inputs) {
    ledger.save(hidden * (2 * k));
    ledger.backward(hidden * (3 * k));
  }
  if (way == Way::kInTurn) {
    // At worst k experts get all tokens. The others' rows wait as inputs or outputs, or as their gradients.
    for (int64_t choice = 0; choice < config_.routing.top_k; ++choice) run(1, {}, hidden * (2 * k - 1));
    ledger.forward(hidden * (3 * k + 1));  // The inputs, the outputs, their joined copy and its sum.
  } else {
    run(config_.routing.top_k, way == Way::kFused ? Cost() : hidden * k, {});
    ledger.forward(hidden * (k + 1));
  }
  ledger.save(hidden * k);
  ledger.backward(hidden * k);
}

}  // namespace peftrun
