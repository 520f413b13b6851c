#include "adapter/setup/plan.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <set>

#include "adapter/lora.hpp"
#include "adapter/peft/fused_adapters.hpp"
#include "adapter/setup/init_settings.hpp"
#include "adapter/setup/targets.hpp"
#include "config/sections/adapter.hpp"
#include "core/console/log.hpp"
#include "core/random.hpp"
#include "core/strings.hpp"

namespace peftrun {
namespace {

// On a tied base, naming the embedding or lm_head trains the matrix that they share.
Modules saved_modules(const AdapterRequest& request, const ModelSpec& model) {
  std::vector<std::string> names = request.adapter.modules_to_save;
  const std::string place = describe_key(request.origins, "adapter.modules_to_save");
  if (model.tied_head && std::ranges::any_of(match_saved(names, model, place), &Module::spans_vocabulary)) {
    names.insert(names.end(), {Module::embedding(model).path, kHeadPath});
  }
  return match_saved(names, model, place);
}

// PEFT adds an update, or puts in new rows, after that norm, where no merge could.
void refuse_under_embedding_norm(const ModelSpec& model, const std::string& place) {
  if (!model.norms_embedding) return;
  throw InputError(
      "{}: a {} model norms its embedding, which PEFT can therefore change only as a whole; put embed_tokens "
      "in adapter.modules_to_save",
      place, model.family->model_type);
}

Modules target_modules(const AdapterRequest& request, const AdapterKind& kind, const ModelSpec& model) {
  Modules candidates = all_modules(model);
  std::erase_if(candidates, [&](const Module& module) {
    return !module.is_adaptable() || !module.gets_gradient ||
           (kind.has_rank ? module.kind == Module::Kind::kNorm : module.spans_vocabulary());
  });
  const std::string place = describe_key(request.origins, "adapter.targets");
  Modules targets = match_targets(request.adapter.targets, std::move(candidates), model, place);
  const std::vector<std::string> named_paths = paths_of(targets);
  const std::set named(named_paths.begin(), named_paths.end());
  for (const Module& module : match_parameters(request.adapter.target_parameters, model,
                                               describe_key(request.origins, "adapter.target_parameters"))) {
    if (!named.contains(module.path)) targets.push_back(module);
  }
  if (targets.empty()) throw InputError("{}: it names no layer; list some, or use all-linear", place);
  if (named.contains(Module::embedding(model).path)) refuse_under_embedding_norm(model, place);
  const std::vector<std::string> saved_paths = paths_of(saved_modules(request, model));
  const std::set saved(saved_paths.begin(), saved_paths.end());
  const auto is_saved = [&](const Module& module) { return saved.contains(module.path); };
  const auto both = std::ranges::find_if(targets, is_saved);
  if (both != targets.end() && request.adapter.targets.kind != Targets::Kind::kAllLinear) {
    throw InputError("{}: {} is also trained in full, through adapter.modules_to_save; take it out of one",
                     place, both->path);
  }
  std::erase_if(targets, is_saved);
  if (targets.empty())
    throw InputError("{}: adapter.modules_to_save leaves it no layer; save fewer modules", place);
  return targets;
}

void refuse_unused_settings(const AdapterRequest& request, const AdapterKind& kind) {
  if (kind.has_rank) return;
  const AdapterConfig& adapter = request.adapter;
  if (adapter.dropout > 0 || adapter.rslora || request.uses_loraplus) {
    const char* key = adapter.dropout > 0 ? "adapter.dropout"
                      : adapter.rslora    ? "adapter.rslora"
                                          : "train.loraplus_ratio";
    throw InputError("{}: {} has no use for it; remove the setting", describe_key(request.origins, key),
                     kind.title);
  }
  for (const char* key : {"adapter.rank", "adapter.alpha"}) {
    if (request.origins.contains(key))
      log::info("{} is not used by {}", describe_key(request.origins, key), kind.title);
  }
}

// The embedding's and lm_head's DoRA magnitudes start as the norms of each output's weights.
LazyTensor output_norms(const Module& module, const LazyTensor& weight) {
  const Tensor squares = at::zeros({module.out}, at::kDouble);
  weight.for_each_slab([&](int64_t first, const Tensor& rows) {
    const Tensor squared = rows.to(at::kFloat).square();
    if (module.kind == Module::Kind::kEmbedding) {
      squares.add_(squared.sum(0));
    } else {
      squares.narrow(0, first, rows.size(0)).copy_(squared.sum(1));
    }
  });
  return LazyTensor::from(dora_norms(squares.to(at::kFloat)));
}

Tensor mean_row(const LazyTensor& weight, int64_t tokens) {
  const Tensor sum = at::zeros({weight.columns()}, at::kDouble);
  weight.for_each_slab([&](int64_t first, const Tensor& rows) {
    if (first < tokens) sum.add_(rows.slice(0, 0, tokens - first).sum(0, false, at::kDouble));
  });
  return (sum / tokens).to(at::kFloat);
}

}  // namespace

void check_new_adapter(const AdapterRequest& request, const ModelSpec& model) {
  const AdapterKind& kind = kind_of(request.adapter.type);
  refuse_unused_settings(request, kind);
  check_init(request, target_modules(request, kind, model));
}

AdapterSpec plan_new_adapter(const AdapterRequest& request, const FrozenModel& model) {
  const AdapterConfig settings = widen_for_init(request.adapter);
  const AdapterKind& kind = kind_of(settings.type);
  const ModelSpec& spec = model.sources().spec;
  AdapterSpec adapter{.type = settings.type,
                      .rank = settings.rank,
                      .alpha = settings.alpha,
                      .rslora = settings.rslora,
                      .dropout = settings.dropout,
                      .tied_embeddings = spec.tied_head,
                      .is_new = true,
                      .fuses_experts = !settings.target_parameters.empty(),
                      .init = settings.init,
                      .init_rank = request.adapter.rank};
  for (const Module& module : target_modules(request, kind, spec)) {
    LazyChange& change = adapter.changes[module.path] =
        kind.start(module, settings, derive_key(derive_key(request.seed, "start"), module.path));
    if (module.spans_vocabulary() && change.has(Role::kMagnitude))
      change.tensors[Role::kMagnitude] = output_norms(module, model.weight(module));
  }
  if (adapter.fuses_experts) share_gate_and_up(adapter);
  for (const Module& module : saved_modules(request, spec)) {
    adapter.changes[module.path].tensors[Role::kSaved] = model.weight(module);
    if (module.has_bias)
      adapter.changes[module.path].tensors[Role::kBias] = model.sources().tensors.at(module.bias());
  }
  return adapter;
}

void check_init_from(const AdapterRequest& request, const AdapterSpec& stored, const ModelSpec& model) {
  const auto is_set = [&](const char* key) { return request.origins.contains(key); };
  const auto check = [&](const char* key, bool is_same, const auto& stored_value) {
    if (is_same || !is_set(key)) return;
    throw InputError(
        "{}: it differs from the adapter in adapter.init_from, which has {}; remove the setting, or give "
        "that adapter in model.base_adapters to train a new one on top",
        describe_key(request.origins, key), stored_value);
  };
  const auto check_paths = [&](const char* key, const Modules& asked, const std::vector<std::string>& paths) {
    std::vector<std::string> asked_paths = paths_of(asked);
    std::ranges::sort(asked_paths);
    check(key, asked_paths == paths, "[" + join(short_names(paths, all_modules(model))) + "]");
  };
  const AdapterKind& kind = kind_of(stored.type);
  const AdapterConfig& asked = request.adapter;
  if (asked.init != AdapterInit::kDefault) {
    throw InputError(
        "{}: the adapter in adapter.init_from has its values already; set it to default, or give that "
        "adapter "
        "in model.base_adapters to train a new one on top",
        describe_key(request.origins, "adapter.init"));
  }
  check("adapter.type", asked.type == stored.type, kind.name);
  refuse_unused_settings(request, kind);
  if (kind.has_rank) {
    check("adapter.rank", asked.rank == stored.rank, stored.rank);
    // rsLoRA is stored as the plain alpha that gives its scale.
    const bool is_same_scale = asked.rslora && !stored.rslora &&
                               stored.alpha == asked.alpha * std::sqrt(static_cast<double>(stored.rank));
    check("adapter.alpha", asked.alpha == stored.alpha || is_same_scale, stored.alpha);
    check("adapter.rslora", asked.rslora == stored.rslora || is_same_scale, stored.rslora);
  }
  if (is_set("adapter.targets"))
    check_paths("adapter.targets", target_modules(request, kind, model), stored.targets());
  for (const Module& module : match_parameters(asked.target_parameters, model,
                                               describe_key(request.origins, "adapter.target_parameters")))
    check("adapter.target_parameters", stored.changes.contains(module.path), "no update of " + module.path);
  ModelSpec as_stored = model;  // PEFT can save one of two tied embeddings alone.
  as_stored.tied_head = model.tied_head && stored.changes.contains(Module::embedding(model).path) &&
                        stored.changes.contains(kHeadPath);
  check_paths("adapter.modules_to_save", saved_modules(request, as_stored), stored.saved_modules());
}

void add_token_rows(AdapterSpec& adapter, const std::vector<int64_t>& new_ids, const FrozenModel& model,
                    const Origins& origins) {
  if (new_ids.empty()) return;
  const ModelSpec& spec = model.sources().spec;
  for (const Module& module : {Module::embedding(spec), Module::head(spec)}) {
    LazyChange& change = adapter.changes[module.path];
    if (change.has(Role::kA)) {
      throw InputError(
          "{}: PEFT cannot load new tokens' rows together with a low-rank update of {}; put that module in "
          "adapter.modules_to_save instead",
          describe_key(origins, "tokenizer.add_tokens"), module.path);
    }
    if (module.kind == Module::Kind::kEmbedding && !change.has(Role::kSaved))
      refuse_under_embedding_norm(spec, describe_key(origins, "tokenizer.add_tokens"));
    const LazyTensor values =
        change.has(Role::kSaved) ? change.at(Role::kSaved).resized(spec.vocabulary) : model.weight(module);
    const Tensor rows = mean_row(values, new_ids.front()).expand({std::ssize(new_ids), -1});
    if (change.has(Role::kSaved)) {
      const Tensor whole = values.read().to(at::kFloat, false, /*copy=*/true);
      change.tensors[Role::kSaved] = LazyTensor::from(whole.index_copy_(0, upload(new_ids, at::kCPU), rows));
      continue;
    }
    std::map<int64_t, Tensor> by_id;
    for (size_t i = 0; i < change.row_ids.size(); ++i) {
      by_id[change.row_ids[i]] = change.at(Role::kRows).read_rows(static_cast<int64_t>(i), 1).to(at::kFloat);
    }
    for (const int64_t id : new_ids) by_id[id] = rows.narrow(0, 0, 1);
    std::vector<Tensor> in_order;
    change.row_ids.clear();
    for (const auto& [id, row] : by_id) {
      change.row_ids.push_back(id);
      in_order.push_back(row);
    }
    change.tensors[Role::kRows] = LazyTensor::from(at::cat(in_order));
  }
}

}  // namespace peftrun
