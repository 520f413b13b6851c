#include "adapter/combine.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>

#include <algorithm>

#include "adapter/lora.hpp"

namespace peftrun {
namespace {

const LazyChange& change_in(const AdapterSpec& adapter, const Module& module) {
  static const LazyChange none;
  const auto found = adapter.changes.find(module.path);
  return found == adapter.changes.end() ? none : found->second;
}

// The frozen terms and then the trained change.
std::vector<LazyChange> chain_of(const FrozenModel& frozen, const Module& module, const LazyChange& trained) {
  std::vector<LazyChange> chain = frozen.terms(module);
  if (!trained.tensors.empty()) chain.push_back(trained);
  return chain;
}

}  // namespace

Combiner::Combiner(const AdapterSpec& trained, const FrozenModel& frozen)
    : trained_(trained), frozen_(frozen), combined_(trained) {
  combined_.changes.clear();
  const Modules modules = all_modules(frozen.base().spec);
  is_chain_ = std::ranges::any_of(modules, [&](const Module& module) {
    return module.kind == Module::Kind::kLinear && !frozen.terms(module).empty();
  });
  if (!is_chain_) return;

  combined_.type = AdapterType::kLora;
  combined_.rank = 0;
  for (const Module& module : modules) {
    if (module.kind != Module::Kind::kLinear) continue;
    int64_t rank = 0;
    for (const LazyChange& change : chain_of(frozen, module, change_in(trained, module))) {
      if (change.has(Role::kA)) rank += change.at(Role::kA).rows();
      if (change.has(Role::kMagnitude) && combined_.type == AdapterType::kLora)
        combined_.type = AdapterType::kDora;
      if (change.has(Role::kScale)) combined_.type = AdapterType::kSsf;
    }
    combined_.rank = std::max(combined_.rank, rank);
  }
  combined_.alpha = static_cast<double>(combined_.rank);  // Each adapter's own scale goes into its part of B.
  combined_.rslora = false;
  for (const Module& module : modules) {
    const bool adds_bias = !module.has_bias && (frozen.is_replaced(module.bias()) ||
                                                change_in(trained, module).has(Role::kBBias));
    if (!adds_bias || combined_.type == AdapterType::kSsf) continue;
    throw InputError(
        "an adapter with lora_bias gives {} a bias, and PEFT cannot load that from a chain of adapters; "
        "merge it with `peftrun merge`, and train on the result",
        module.path);
  }
}

bool Combiner::has_frozen_effect(const Module& module) const {
  return frozen_.is_replaced(frozen_.sources().weight_name(module)) || !frozen_.terms(module).empty();
}

bool Combiner::is_saved_whole(const Module& module) const {
  const LazyChange& trained = change_in(trained_, module);
  if (trained.has(Role::kSaved) || frozen_.is_replaced(frozen_.sources().weight_name(module))) return true;
  if (module.kind == Module::Kind::kLinear) return false;
  // The settings that a chain's linear layers share would not suit an embedding's or a norm's own terms.
  if (!has_frozen_effect(module) && !is_chain_) return false;
  return !std::ranges::all_of(chain_of(frozen_, module, trained),
                              [](const LazyChange& change) { return change.has_only(Role::kRows); });
}

void Combiner::add_block(int64_t layer, const Adapter& adapter, const WeightSource& weights,
                         const Compute& compute) {
  const at::NoGradGuard no_grad;
  for (const Module& module : frozen_.sources().spec.block(layer).modules()) {
    if (module.kind != Module::Kind::kLinear || is_saved_whole(module) || !weights.holds(module.weight()))
      continue;
    const Tensor weight = weights.weight(module.weight()).dense(compute).to(at::kFloat);
    const RowUpdate earlier = adapter.frozen_update(module);
    const RowUpdate all = earlier.then(row_update(adapter.change(module), earlier.apply(weight), 0));
    if (!all.a.defined() && !all.row_scale.defined()) continue;

    Change change{.alpha = combined_.alpha};
    if (all.a.defined()) {  // Zeros pad every layer to one rank, which is all that some servers read.
      change.tensors[Role::kA] = at::constant_pad_nd(all.a, {0, 0, 0, combined_.rank - all.a.size(0)}).cpu();
      change.tensors[Role::kB] = at::constant_pad_nd(all.b, {0, combined_.rank - all.a.size(0)}).cpu();
    }
    const Tensor row_scale = all.row_scale.defined() ? all.row_scale : weight.new_ones({module.out});
    if (combined_.type == AdapterType::kSsf) change.tensors[Role::kScale] = row_scale.cpu();
    if (combined_.type == AdapterType::kDora) {
      change.tensors[Role::kMagnitude] =
          (row_scale * dora_norms(RowUpdate{all.a, all.b}.apply(weight).square().sum(1))).cpu();
    }
    combined_.changes[module.path] = lazy(change);
  }
}

LazyChange Combiner::whole_weight(const Module& module, const Change& trained) const {
  if (trained.has(Role::kSaved) && kinds_in(trained).empty())
    return {{{Role::kSaved, LazyTensor::from(trained.at(Role::kSaved))}}};
  const LazyTensor source = frozen_.weight(module);
  const RowTransform transform = make_transform(module, source, {lazy(trained)});
  const auto read_rows = [=](int64_t first, int64_t count) {
    return transform(source.read_rows(first, count).to(at::kFloat), first);
  };
  return {{{Role::kSaved, {source.origin, source.shape, at::kFloat, read_rows}}}};
}

LazyChange Combiner::some_rows(const Module& module, const Change& trained) const {
  std::set<int64_t> ids;
  for (const LazyChange& change : chain_of(frozen_, module, lazy(trained)))
    ids.insert(change.row_ids.begin(), change.row_ids.end());
  const LazyTensor whole = whole_weight(module, trained).at(Role::kSaved);
  std::vector<Tensor> rows;
  rows.reserve(ids.size());
  for (const int64_t id : ids) rows.push_back(whole.read_rows(id, 1));
  return {.tensors = {{Role::kRows, LazyTensor::from(at::cat(rows))}}, .row_ids = {ids.begin(), ids.end()}};
}

// `module` is the original base's.
void Combiner::add_bias(const Module& module, const Change& trained, LazyChange& combined) const {
  const bool is_rebuilt = is_chain_ || combined.has(Role::kSaved);
  if (!is_rebuilt) {
    if (frozen_.is_replaced(module.bias()))
      combined.tensors.try_emplace(Role::kBias, frozen_.sources().tensors.at(module.bias()));
    return;
  }
  const bool is_changed = frozen_.is_replaced(module.bias()) || changes_bias(trained, module.has_bias);
  if (!is_changed && !(module.has_bias && (combined.has(Role::kSaved) || combined.has(Role::kScale)))) return;
  const Tensor bias = changed_bias(load(lazy(trained)), frozen_.sources().read_bias(module));
  if (combined_.type != AdapterType::kSsf || module.kind != Module::Kind::kLinear) {
    combined.tensors[Role::kBias] = LazyTensor::from(bias);
    return;
  }
  const Tensor scale =
      combined.tensors.try_emplace(Role::kScale, LazyTensor::filled({module.out}, 1)).first->second.read();
  combined.tensors[Role::kShift] =
      LazyTensor::from(module.has_bias ? bias - scale * frozen_.base().read_bias(module) : bias);
  if (module.has_bias && combined.has(Role::kSaved))
    combined.tensors[Role::kBias] = frozen_.base().tensors.at(module.bias());
}

// PEFT refuses an adapter that has only saved modules.
void Combiner::add_idle_target() {
  const Modules modules = all_modules(frozen_.base().spec);
  const auto idle = std::ranges::find_if(
      modules, [&](const Module& module) { return module.is_projection() && !is_saved_whole(module); });
  if (idle == modules.end()) return;
  combined_.type = AdapterType::kLora;
  combined_.rank = 1;
  LazyChange& change = combined_.changes[idle->path];
  change.alpha = combined_.alpha;
  for (const Role role : {Role::kA, Role::kB})
    change.tensors[role] = LazyTensor::filled(shape_of(role, *idle, 1, 0), 0);
}

AdapterSpec Combiner::finish(const Adapter& adapter) {
  const at::NoGradGuard no_grad;
  const ModelSpec& spec = frozen_.base().spec;
  // PEFT keeps tied embeddings tied, so where one is saved the other cannot hold rows of its own.
  const bool either_is_whole = is_saved_whole(Module::embedding(spec)) || is_saved_whole(Module::head(spec));
  for (const Module& module : all_modules(spec)) {
    const Change& trained = adapter.change(module);
    const bool has_rows =
        module.spans_vocabulary() && (has_frozen_effect(module) || trained.has(Role::kRows));
    LazyChange& combined = combined_.changes[module.path];
    if (is_saved_whole(module) || (has_rows && either_is_whole && spec.tied_head)) {
      combined = whole_weight(module, trained);
    } else if (has_rows && has_frozen_effect(module)) {
      combined = some_rows(module, trained);
    } else if (!is_chain_ || module.kind != Module::Kind::kLinear) {
      combined = lazy(trained);
    }
    add_bias(module, trained, combined);
  }
  std::erase_if(combined_.changes, [](const auto& entry) { return entry.second.tensors.empty(); });
  if (combined_.targets().empty()) add_idle_target();
  const auto has_low_rank = [&](const Module& module) { return change_in(trained_, module).has(Role::kA); };
  combined_.tied_embeddings =
      trained_.tied_embeddings && !has_low_rank(Module::embedding(spec)) && !has_low_rank(Module::head(spec));
  return combined_;
}

}  // namespace peftrun
