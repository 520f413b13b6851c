#include "adapter/adapter.hpp"

#include <algorithm>

#include "core/random.hpp"

namespace peftrun {

Adapter::Adapter(const AdapterSpec& spec, const FrozenModel& frozen, uint64_t seed, int parts,
                 at::Device device)
    : model_(frozen.sources().spec), is_new_(spec.is_new) {
  allocate(spec, parts, device);
  for (const Module& module : all_modules(model_)) {
    const Change& trained = change(module);
    const uint64_t dropout_key = derive_key(seed, module.path);
    if (spec.init == AdapterInit::kPissa && trained.has(Role::kA)) {  // See widen_for_init().
      blocks_[module.layer].freeze(trained.at(Role::kA).slice(0, spec.init_rank));
      blocks_[module.layer].freeze(trained.at(Role::kB).slice(1, spec.init_rank));
    }
    if (module.kind == Module::Kind::kLinear) {
      const bool has_terms =
          trained.has(Role::kSaved) || !kinds_in(trained).empty() || !frozen.terms(module).empty();
      if (has_terms)
        linears_[module.path] =
            std::make_unique<AdaptedLinear>(frozen.terms(module), trained, spec.dropout, dropout_key);
    } else if (!trained.tensors.empty()) {
      if (module.kind == Module::Kind::kEmbedding) embedding_.emplace(trained);
      if (module.kind == Module::Kind::kHead) head_.emplace(trained, spec.dropout, dropout_key);
    }
  }
}

void Adapter::allocate(const AdapterSpec& spec, int parts, at::Device device) {
  std::vector<std::vector<ParameterBlock::Request>> requests(model_.layers + 1);
  std::vector<Role> shared;
  for (const Module& module : all_modules(model_)) {
    Change& change = changes_[module.path];
    const auto planned = spec.changes.find(module.path);
    if (planned == spec.changes.end()) continue;
    change = {
        .alpha = planned->second.alpha, .rslora = planned->second.rslora, .row_ids = planned->second.row_ids};
    for (const auto& [role, initial] : planned->second.tensors) {
      if (module.kind == Module::Kind::kHead && spec.tied_embeddings &&
          (role == Role::kSaved || role == Role::kRows)) {
        shared.push_back(role);
      } else if (role != Role::kA || planned->second.a_owner.empty()) {
        requests[module.layer].push_back({initial, group_of(role, module), &change.tensors[role]});
      }
    }
  }
  for (const auto& block : requests) blocks_.push_back(ParameterBlock::allocate(block, parts, device));
  for (const auto& [path, planned] : spec.changes) {
    if (!planned.a_owner.empty())
      changes_.at(path).tensors[Role::kA] = changes_.at(planned.a_owner).at(Role::kA);
  }
  for (const Role role : shared)
    changes_[kHeadPath].tensors[role] = changes_[Module::embedding(model_).path].at(role);
}

int64_t Adapter::parameter_count() const {
  int64_t count = 0;
  for (const ParameterBlock& block : blocks_) {
    for (const auto& parameter : block.parameters) count += parameter.value.numel();
  }
  return count;
}

RowUpdate Adapter::frozen_update(const Module& module) const {
  const auto found = linears_.find(module.path);
  return found == linears_.end() ? RowUpdate() : found->second->frozen();
}

Attachment Adapter::attachment(const Module& module) const {
  const Change& trained = change(module);
  Attachment attached;
  if (const auto found = linears_.find(module.path); found != linears_.end())
    attached.linear = found->second.get();
  if (changes_bias(trained, module.has_bias))
    attached.bias = [&trained](const Tensor& bias) { return changed_bias(trained, bias); };
  if (module.kind == Module::Kind::kNorm && !trained.tensors.empty()) {
    attached.norm_weight = [&trained, offset = module.weight_offset](const Tensor& frozen) {
      return changed_rows(trained, frozen, 0, offset);
    };
  }
  return attached;
}

bool Adapter::needs_base() const {
  return std::ranges::any_of(linears_, [](const auto& entry) { return entry.second->needs_base(); });
}

void Adapter::measure_base(int64_t layer, const WeightSource& weights, const Compute& compute,
                           const Adapter* twin) {
  for (const Module& module : model_.block(layer).modules()) {
    const auto found = linears_.find(module.path);
    if (found == linears_.end() || !found->second->needs_base() || !weights.holds(module.weight())) continue;
    const Tensor weight = weights.weight(module.weight()).dense(compute).to(at::kFloat);
    found->second->measure_base(weight, is_new_, twin != nullptr ? twin->frozen_update(module) : RowUpdate());
  }
}

void Adapter::parameters_changed() {
  for (const auto& [path, linear] : linears_) linear->parameters_changed();
}

}  // namespace peftrun
