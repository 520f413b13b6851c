#include "adapter/setup/fit.hpp"

#include <algorithm>
#include <numeric>
#include <set>

#include "adapter/peft/adapter_checks.hpp"
#include "adapter/peft/expert_layouts.hpp"
#include "adapter/peft/fused_adapters.hpp"
#include "adapter/peft/refused_targets.hpp"
#include "adapter/peft/tensor_keys.hpp"
#include "model/weights/expert_paths.hpp"
#include "model/weights/stored_names.hpp"

namespace peftrun {
namespace {

using Severity = Problem::Severity;

bool can_take(const Module& module, Role role) {
  if (!module.is_adaptable()) return false;
  if (role == Role::kBase || role == Role::kSaved) return true;
  if (role == Role::kBias) return module.has_bias;
  if (role == Role::kRows) return module.spans_vocabulary();
  if (role == Role::kBBias || role == Role::kShift) return module.can_have_bias();
  return role == Role::kScale ? !module.spans_vocabulary() : module.kind != Module::Kind::kNorm;
}

bool has_whole_weight(const LazyChange& change) {
  return change.has(Role::kBase) || change.has(Role::kSaved);
}

void check_tensors(StoredAdapter& adapter, const ModelSpec& model) {
  std::map<std::string, Module> modules;
  for (const Module& module : all_modules(model)) modules[module.path] = module;
  for (const auto& [place, name] : adapter.names) {
    const auto& [path, role] = place;
    const auto module = modules.find(path);
    if (module == modules.end() || !can_take(module->second, role)) {
      adapter.report(
          Severity::kError, name,
          fmt::format(
              "has no place in this {} model of {} blocks; use the base that the adapter was trained on",
              model.family->model_type, model.layers));
      continue;
    }
    if (model.norms_embedding && module->second.kind == Module::Kind::kEmbedding &&
        (role == Role::kA || role == Role::kRows))
      adapter.report(Severity::kError, name,
                     "acts in PEFT after this model's embedding norm, where no merge can follow it; train "
                     "the embedding through modules_to_save");
    const auto change = adapter.spec.changes.find(path);
    const bool is_known = change != adapter.spec.changes.end();
    const bool has_rank = is_known && change->second.has(Role::kA);
    const int64_t rank = has_rank         ? change->second.at(Role::kA).rows()
                         : adapter.config ? adapter.config->rank_of(path)
                                          : 0;
    // Fused experts have been split, so their shapes are no longer the file's.
    const bool is_placed = is_known && change->second.has(role);
    const std::vector<int64_t>& shape =
        is_placed ? change->second.at(role).shape : adapter.tensors.at(name).shape;
    std::vector<int64_t> expected = shape_of(role, module->second, rank, shape.empty() ? 0 : shape[0]);
    if (is_stored_transposed(role, module->second, model)) std::ranges::reverse(expected);
    if (shape == expected) continue;
    // The model tells the whole shape, so this replaces what was said of the tensor without it.
    const Problem said{Severity::kError,
                       fmt::format("{}: tensor '{}' {}", adapter.weights_file.string(), name,
                                   describe_misshapen(shape, format_shape(expected))),
                       name};
    const auto earlier = std::ranges::find(adapter.problems, name, &Problem::tensor);
    (earlier != adapter.problems.end() && earlier->is_error() ? *earlier : adapter.problems.emplace_back()) =
        said;
  }
}

// PEFT's names also catch a vision tower's layers, whose updates stay zero when only text is trained.
void drop_other_parts(StoredAdapter& adapter, const ModelSpec& model) {
  for (const auto& [place, name] : std::map(adapter.names)) {
    if (!is_in_other_part(model, place.first)) continue;
    const auto change = adapter.spec.changes.find(place.first);
    const bool is_pair = change != adapter.spec.changes.end() && change->second.has(Role::kB);
    if (change != adapter.spec.changes.end() &&
        (!is_pair || change->second.at(Role::kB).read().any().item<bool>())) {
      adapter.report(Severity::kError, name,
                     "changes a part of the model that does not read text, which peftrun does not run; have "
                     "PEFT merge this adapter");
    }
    adapter.names.erase(place);
    if (change != adapter.spec.changes.end()) adapter.spec.changes.erase(change);
  }
}

// An adapter from the text model's class has other paths than one from the multimodal class.
void respell_decoder(StoredAdapter& adapter, const ModelSpec& model, const Modules& modules) {
  if (!model.family->has_text_class) return;
  const std::vector<std::string> paths = paths_of(modules);
  const std::set known(paths.begin(), paths.end());
  const auto is_respelled = [&](const std::string& path) {
    return !known.contains(path) && known.contains(other_decoder_path(path));
  };
  adapter.has_other_class_names =
      std::ranges::any_of(adapter.names, [&](const auto& entry) { return is_respelled(entry.first.first); });
  adapter.rename(
      [&](const std::string& path) { return is_respelled(path) ? other_decoder_path(path) : path; });
  if (adapter.config) adapter.config->is_target = in_either_decoder(adapter.config->is_target, model);
}

// A model's own code names its modules as the checkpoint does. PEFT renames them as it loads the adapter.
void respell_stored_paths(StoredAdapter& adapter, const ModelSpec& model, const Modules& modules) {
  if (model.family->names.respellings.empty()) return;
  std::map<std::string, std::string> in_memory;
  for (const Module& module : modules) in_memory[saved_path(model, module.path)] = module.path;
  adapter.rename([&](const std::string& path) {
    const auto found = in_memory.find(path);
    return found == in_memory.end() ? path : found->second;
  });
}

// The embedding and lm_head each need a row for every token that either has.
void check_new_rows(StoredAdapter& adapter, const ModelSpec& model, int64_t vocabulary) {
  const auto has_new_rows = [&](const std::string& path) {
    const auto found = adapter.spec.changes.find(path);
    if (found == adapter.spec.changes.end()) return false;
    const auto is_new = [&](int64_t id) { return id >= model.vocabulary; };
    return has_whole_weight(found->second) ||
           std::ranges::count_if(found->second.row_ids, is_new) == vocabulary - model.vocabulary;
  };
  const bool embedding = has_new_rows(Module::embedding(model).path);
  const bool head = has_new_rows(kHeadPath);
  if (vocabulary <= model.vocabulary || (model.tied_head ? embedding || head : embedding && head)) return;
  adapter.report(
      Severity::kError, "",
      fmt::format("it is for {} tokens, the base has {}, and the new rows of {} were not saved; save it "
                  "again with save_embedding_layers=True",
                  vocabulary, model.vocabulary, embedding ? kHeadPath : Module::embedding(model).path));
}

// On a tied base, `change` follows what was done to the weight that it shares with `other`.
void follow(LazyChange& change, const LazyChange& other, int64_t old_vocabulary) {
  if (other.has(Role::kBase) && !has_whole_weight(change))
    change.tensors[Role::kBase] = other.at(Role::kBase);
  if (change.has(Role::kSaved) || change.has(Role::kRows)) return;
  if (other.has(Role::kRows)) {
    change.tensors[Role::kRows] = other.at(Role::kRows);
    change.row_ids = other.row_ids;
  } else if (other.has(Role::kSaved) && !change.has(Role::kBase) &&
             other.at(Role::kSaved).rows() > old_vocabulary) {
    change.row_ids.resize(other.at(Role::kSaved).rows() - old_vocabulary);
    std::iota(change.row_ids.begin(), change.row_ids.end(), old_vocabulary);
    change.tensors[Role::kRows] =
        LazyTensor::from(other.at(Role::kSaved).read_rows(old_vocabulary, std::ssize(change.row_ids)));
  }
}

}  // namespace

void StoredAdapter::check_fit(const ModelSpec& model) {
  // Old PEFT took fused experts for [expert, in, out], which these are.
  if (has_fused_experts && model.family->hides_transposed_experts) {
    *this = read(folder, Swapped::kSincePeft019);
  } else if (has_swapped_experts && model.family->transposed_experts) {
    *this = read(folder, Swapped::kNever);
  }
  if (model.family->keeps_saved_names) accept_saved_names(model);
  std::erase_if(problems, [](const Problem& problem) { return problem.is_guess; });
  const Modules modules = all_modules(model);
  const bool needs_parameters = model.family->expert_targets == ExpertTargets::kByParameter;
  wants_fused_experts = needs_parameters;
  const auto is_gate_and_up = [](const Module& module) { return module.path.ends_with(".0.gate_up_proj"); };
  if (std::ranges::any_of(modules, is_gate_and_up)) join_stored_gate_and_up(*this);
  respell_decoder(*this, model, modules);
  respell_stored_paths(*this, model, modules);
  respell_experts(*this, modules);
  drop_other_parts(*this, model);
  has_refused_target = std::ranges::any_of(
      spec.targets(), [&](const std::string& path) { return is_refused_by_peft(*model.family, path); });
  ModelSpec resized = model;
  resized.vocabulary = vocabulary_of(spec.changes, model.vocabulary);
  check_tensors(*this, resized);
  check_new_rows(*this, model, resized.vocabulary);
  if (!config) return;
  const Role first = config->type == AdapterType::kSsf ? Role::kScale : Role::kA;
  // With transformers 5, older PEFT passed over the experts and routers that a config named.
  const auto has_any = [&](bool (*is_such)(const std::string&)) {
    return std::ranges::any_of(names, [&](const auto& entry) { return is_such(entry.first.first); });
  };
  const bool skips_experts = config->target_parameters.empty() && !has_any(is_expert_path);
  const bool skips_routers = config->target_parameters.empty() && !has_any(is_router_path);
  for (const Module& module : modules) {
    const bool is_skipped = module.part == Module::Part::kExpert
                                ? skips_experts
                                : module.part == Module::Part::kRouter && skips_routers;
    const bool is_out_of_reach = needs_parameters && module.is_expert_or_router() &&
                                 !names_parameter_of(config->target_parameters, module.path);
    if (!module.is_adaptable()) continue;
    const bool is_listed = std::ranges::any_of(
        config->modules_to_save, [&](const std::string& name) { return saves_module(name, module, model); });
    const bool has_rows = std::ranges::any_of(
        config->token_indices, [&](const auto& entry) { return ends_path(module.path, entry.first); });
    if (has_rows && !model.tied_head) report_missing(module.path, Role::kRows);
    if (is_listed) {
      report_missing(module.path, Role::kSaved);
    } else if (!is_skipped && !is_out_of_reach && config->is_target(module.path) && can_take(module, first) &&
               !config->is_saved(module.path)) {
      report_missing(module.path, first);
    }
  }
}

AdapterSpec bind_to_model(const StoredAdapter& adapter, const FrozenModel& model) {
  const ModelSpec& current = model.sources().spec;
  AdapterSpec spec = transpose_whole_weights(adapter.spec, current);
  if (adapter.has_fused_experts && current.family->expert_targets != ExpertTargets::kByName) {
    spec.fuses_experts = true;
    share_gate_and_up(spec);
  }
  for (const Module& module : all_modules(current)) {
    const auto found = spec.changes.find(module.path);
    if (found == spec.changes.end() || !found->second.has(Role::kBase)) continue;
    if (found->second.at(Role::kBase).has_same_values(model.base().weight(module)))
      found->second.tensors.erase(Role::kBase);
  }
  if (model.base()
          .spec.tied_head) {  // Which is what the adapter was made for, whatever earlier ones did since.
    LazyChange& embedding = spec.changes[Module::embedding(current).path];
    LazyChange& head = spec.changes[kHeadPath];
    follow(head, embedding, current.vocabulary);
    follow(embedding, head, current.vocabulary);
    const auto is_shared = [&](Role role) {
      return embedding.has(role) == head.has(role) &&
             (!head.has(role) || head.at(role).has_same_values(embedding.at(role)));
    };
    spec.tied_embeddings = current.tied_head && is_shared(Role::kRows) && head.row_ids == embedding.row_ids &&
                           is_shared(Role::kSaved) &&
                           (!head.has(Role::kSaved) || adapter.config->ties_weights);
  }
  for (auto& [path, change] : spec.changes) {
    if (change.has(Role::kSaved)) change.tensors.erase(Role::kBase);
  }
  std::erase_if(spec.changes, [](const auto& entry) { return entry.second.tensors.empty(); });
  return spec;
}

void freeze_base_tensors(AdapterSpec& adapter, FrozenModel& model) {
  const int64_t vocabulary = vocabulary_of(adapter.changes, model.sources().spec.vocabulary);
  LazyChanges frozen;
  for (auto& [path, change] : adapter.changes) {
    if (change.has(Role::kBase)) frozen[path].tensors.insert(change.tensors.extract(Role::kBase));
  }
  std::erase_if(adapter.changes, [](const auto& entry) { return entry.second.tensors.empty(); });
  model.add(frozen);
  model.resize_vocabulary(vocabulary);
}

}  // namespace peftrun
