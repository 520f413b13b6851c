#include "adapter/peft/fused_adapters.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/block_diag.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/zeros.h>

#include <set>

#include "model/weights/expert_paths.hpp"

namespace peftrun {
namespace {

// Another projection of the same expert.
std::string sibling(const std::string& path, std::string_view name) {
  return fmt::format("{}.{}", path.substr(0, path.rfind('.')), name);
}

// The gate of an expert's up projection; empty for any other path.
std::string gate_of(const std::string& path) {
  if (!is_expert_path(path) || !has_gated_experts(path) || !common_spelling(path).ends_with(".up_proj"))
    return {};
  return sibling(path, path.ends_with(".w3") ? "w1" : "gate_proj");
}

Tensor floats_of(const LazyChange& change, Role role) { return change.at(role).read().to(at::kFloat); }

LazyChange joined(const LazyChange& gate, const LazyChange& up) {
  if (gate.alpha == up.alpha && gate.at(Role::kA).has_same_values(up.at(Role::kA))) {
    LazyChange both{.tensors = gate.tensors, .alpha = gate.alpha};
    both.tensors[Role::kB] = LazyTensor::from(at::cat({floats_of(gate, Role::kB), floats_of(up, Role::kB)}));
    return both;
  }
  const auto scaled_b = [](const LazyChange& change) {
    return floats_of(change, Role::kB) * lora_scale(change.alpha, false, change.at(Role::kA).rows());
  };
  const Tensor a = at::cat({floats_of(gate, Role::kA), floats_of(up, Role::kA)});
  return {.tensors = {{Role::kA, LazyTensor::from(a)},
                      {Role::kB, LazyTensor::from(at::block_diag({scaled_b(gate), scaled_b(up)}))}},
          .alpha = static_cast<double>(a.size(0))};
}

// Takes the module's change out of the adapter. One that is missing is zero.
LazyChange take_change(AdapterSpec& adapter, const Module& module) {
  if (auto found = adapter.changes.extract(module.path)) return std::move(found.mapped());
  return {.tensors = {{Role::kA, LazyTensor::filled({1, module.in}, 0)},
                      {Role::kB, LazyTensor::filled({module.out, 1}, 0)}}};
}

// Each name alone if all blocks that could have it do, and otherwise with its block's number.
std::vector<std::string> parameter_names(const std::set<std::string>& targeted, const ModelSpec& model) {
  // Whole names match nothing under the wrong class, so that PEFT raises an error there.
  if (model.family->has_text_class) return {targeted.begin(), targeted.end()};
  const size_t skipped = model.family->names.prefix.size();
  const auto in_block = [&](const std::string& name) {
    return name.substr(name.find('.', name.find('.', skipped) + 1) + 1);
  };
  std::set<std::string> partly;
  for (const Module& module : all_modules(model)) {
    const std::optional<std::string> name = fused_parameter(module.path);
    if (name && !targeted.contains(*name)) partly.insert(in_block(*name));
  }
  std::set<std::string> names;
  for (const std::string& name : targeted)
    names.insert(partly.contains(in_block(name)) ? name.substr(skipped) : in_block(name));
  return {names.begin(), names.end()};
}

}  // namespace

void share_gate_and_up(AdapterSpec& adapter) {
  for (auto& [path, up] : adapter.changes) {
    const auto gate = adapter.changes.find(gate_of(path));
    if (gate == adapter.changes.end() || !gate->second.has(Role::kA) || !up.has(Role::kA)) continue;
    up.tensors[Role::kA] = gate->second.at(Role::kA);
    up.a_owner = gate->first;
  }
}

void join_stored_gate_and_up(StoredAdapter& adapter) {
  if (!adapter.has_fused_experts) return;
  LazyChanges& changes = adapter.spec.changes;
  for (const std::string& path : adapter.spec.targets()) {
    const std::string gate = gate_of(path);
    if (!changes.contains(gate)) continue;
    const std::string both = sibling(path, "gate_up_proj");
    changes[both] = joined(changes.at(gate), changes.at(path));
    for (const Role role : {Role::kA, Role::kB}) adapter.names[{both, role}] = adapter.names.at({gate, role});
    for (const std::string& half : {gate, path}) {
      changes.erase(half);
      for (const Role role : {Role::kA, Role::kB}) adapter.names.erase({half, role});
    }
  }
}

AdapterSpec with_gate_and_up_joined(AdapterSpec adapter, const ModelSpec& model) {
  for (const auto& block : model.blocks) {
    for (const Modules& group : block->parameters().groups()) {
      if (group.size() != 2 || group.front().part != Module::Part::kExpert) continue;
      if (!adapter.changes.contains(group[0].path) && !adapter.changes.contains(group[1].path)) continue;
      const LazyChange gate = take_change(adapter, group[0]);
      // Under Mixtral's own parent it would be taken for one of Granite's.
      const std::string both = sibling(common_spelling(group[0].path), "gate_up_proj");
      adapter.changes[both] = joined(gate, take_change(adapter, group[1]));
    }
  }
  return adapter;
}

// Expert e owns A's rows [e r, e r + r) and B's columns j E + e.
std::vector<std::string> stack_experts(AdapterSpec& adapter, const ModelSpec& model) {
  std::set<std::string> targeted;
  std::map<std::string, std::pair<Tensor, Tensor>> stacks;  // [experts, rank, in] and [out, rank, experts].
  for (const std::string& path : adapter.targets()) {
    const std::optional<std::string> name = fused_parameter(path);
    if (!name) continue;
    targeted.insert(*name);
    const LazyChange change = std::move(adapter.changes.extract(path).mapped());
    if (is_router_path(path)) {
      adapter.changes[common_spelling(path)] = change;
      continue;
    }
    const bool is_swapped = model.family->hides_transposed_experts;
    const Tensor own_a = is_swapped ? change.at(Role::kB).read().t() : change.at(Role::kA).read();
    const Tensor own_b = is_swapped ? change.at(Role::kA).read().t() : change.at(Role::kB).read();
    auto& [a, b] = stacks[*name];
    if (!a.defined()) {
      a = at::zeros({model.experts, adapter.rank, own_a.size(1)});
      b = at::zeros({own_b.size(0), adapter.rank, model.experts});
    }
    const int64_t expert = std::stoll(path.substr(path.rfind('.', path.rfind('.') - 1) + 1));
    a[expert].copy_(own_a);
    b.select(2, expert).copy_(own_b);
  }
  for (const auto& [name, stack] : stacks) {
    const bool is_inner = name.ends_with("up_proj") && stacks.contains(sibling(name, "down_proj"));
    adapter.changes[is_inner ? sibling(name, "base_layer") : name.substr(0, name.rfind('.'))].tensors = {
        {Role::kA, LazyTensor::from(stack.first.flatten(0, 1))},
        {Role::kB, LazyTensor::from(stack.second.flatten(1))}};
  }
  return parameter_names(targeted, model);
}

}  // namespace peftrun
