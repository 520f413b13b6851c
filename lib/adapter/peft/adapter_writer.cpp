#include "adapter/peft/adapter_writer.hpp"

#include <nlohmann/json.hpp>
#include <utility>

#include "adapter/kinds.hpp"
#include "adapter/peft/expert_layouts.hpp"
#include "adapter/peft/fused_adapters.hpp"
#include "adapter/peft/plain_alpha.hpp"
#include "adapter/peft/tensor_keys.hpp"
#include "core/strings.hpp"
#include "formats/safetensors.hpp"
#include "model/weights/expert_paths.hpp"
#include "model/weights/stored_names.hpp"

namespace peftrun {
namespace {

Json number(double value) {
  return value == std::floor(value) && std::abs(value) < 1e15 ? Json(static_cast<int64_t>(value))
                                                              : Json(value);
}

bool writes_experts_fused(const AdapterSpec& adapter, const BaseName& base) {
  if (base.spec == nullptr || adapter.type == AdapterType::kSsf) return false;
  AdapterSpec fused = adapter;
  fused.fuses_experts = needs_fused_experts(adapter, *base.spec);
  return fused.fuses_experts && !obstacle_to_fusing(fused);
}

// Each key is one whole path, so the order in which a reader tries them cannot matter.
void add_patterns(Json& config, const AdapterSpec& adapter) {
  for (const auto& [path, change] : adapter.changes) {
    if (!change.has(Role::kA)) continue;
    if (change.at(Role::kA).rows() != adapter.rank) config["rank_pattern"][path] = change.at(Role::kA).rows();
    if (change.alpha != adapter.alpha) config["alpha_pattern"][path] = number(change.alpha);
  }
}

void add_trained_parts(Json& config, const AdapterSpec& adapter, const Modules& modules) {
  for (const std::string& name : short_names(adapter.saved_modules(), modules))
    config["modules_to_save"].push_back(peft_spelling(name));
  for (const auto& [path, change] : adapter.changes) {
    if (change.has(Role::kBias) && !change.has(Role::kSaved)) config["bias"] = "all";
    if (change.has(Role::kBBias)) config["lora_bias"] = true;
    if (change.has(Role::kSaved) && is_embedding_or_head_path(path) && adapter.tied_embeddings)
      config["ensure_weight_tying"] = true;
    if (!change.has(Role::kRows)) continue;
    if (adapter.tied_embeddings) {
      config["trainable_token_indices"] = change.row_ids;
    } else {
      config["trainable_token_indices"][path.substr(path.rfind('.') + 1)] = change.row_ids;
    }
  }
}

// With fused experts, those and the routers are not among them.
std::vector<std::string> target_names(const AdapterSpec& adapter, Modules modules, const BaseName& base,
                                      bool is_fused) {
  std::vector<std::string> paths = adapter.targets();
  if (is_fused)
    std::erase_if(paths, [](const std::string& path) { return fused_parameter(path).has_value(); });
  const bool is_out_of_reach =
      base.spec != nullptr && base.spec->family->expert_targets == ExpertTargets::kByParameter;
  if (is_fused && is_out_of_reach)
    std::erase_if(modules, [](const Module& module) { return module.is_expert_or_router(); });
  return short_names(paths, modules);
}

// Under a multimodal checkpoint's text class PEFT finds none of the tensors, and only warns. With that
// class's layers excluded, it raises an error.
std::string excluded_modules(const Family& family) {
  const auto& parts = family.names.other_parts;
  return fmt::format(".*({}).*{}", join(std::vector<std::string>(parts.begin(), parts.end()), "|"),
                     family.has_text_class && !family.config_section.empty()
                         ? R"(|model\.(layers|hyper_connection_mixer)\..*)"
                         : "");
}

// Where PEFT finds the module.
std::string held_name(const std::string& name, const BaseName& base) {
  return base.spec != nullptr && base.spec->family->keeps_saved_names ? saved_path(*base.spec, name) : name;
}

void use_held_names(Json& config, const BaseName& base) {
  for (const char* key : {"target_modules", "target_parameters", "modules_to_save"}) {
    if (!config.contains(key)) continue;
    for (Json& name : config[key]) name = held_name(name.get<std::string>(), base);
  }
  for (const char* key : {"rank_pattern", "alpha_pattern"}) {
    if (!config.contains(key)) continue;
    const Json pattern = std::exchange(config[key], Json::object());
    for (const auto& [name, value] : pattern.items()) config[key][held_name(name, base)] = value;
  }
}

Json describe(const AdapterSpec& adapter, const BaseName& base, bool is_fused) {
  const Modules modules = base.spec == nullptr ? Modules() : all_modules(*base.spec);
  Json config{{"peft_type", kind_of(adapter.type).peft_type},
              {"task_type", "CAUSAL_LM"},
              {"base_model_name_or_path", base.path_or_id.empty() ? Json() : Json(base.path_or_id)},
              {"revision", base.revision.empty() || base.revision == "main" ? Json() : Json(base.revision)},
              {"target_modules", target_names(adapter, modules, base, is_fused)},
              {"bias", "none"},
              {"inference_mode", true}};
  if (std::ranges::any_of(adapter.changes, [](const auto& entry) { return entry.second.has(Role::kA); })) {
    config.update({{"r", adapter.rank},
                   {"lora_alpha", number(adapter.alpha)},
                   {"lora_dropout", adapter.dropout},
                   {"use_rslora", false},
                   {"use_dora", adapter.type == AdapterType::kDora},
                   {"fan_in_fan_out", base.spec != nullptr && base.spec->family->transposed}});
    add_patterns(config, adapter);
  }
  const bool has_other_parts = base.spec != nullptr && !base.spec->family->names.other_parts.empty();
  // Their layers have the decoder's names, and PEFT excludes none from modules_to_save.
  add_trained_parts(config, adapter, has_other_parts ? Modules() : modules);
  if (has_other_parts) config["exclude_modules"] = excluded_modules(*base.spec->family);
  return config;
}

}  // namespace

std::vector<StagedFile> stage_adapter(const fs::path& folder, const AdapterSpec& adapter,
                                      const BaseName& base, Alphas alphas) {
  std::map<std::string, Tensor> tensors;
  AdapterSpec stored =
      without_rslora(base.spec == nullptr ? adapter : transpose_whole_weights(adapter, *base.spec));
  const bool is_fused = writes_experts_fused(stored, base);
  stored = fusable(is_fused ? with_gate_and_up_joined(std::move(stored), *base.spec) : std::move(stored));
  if (alphas == Alphas::kFoldIntoB) stored = with_one_alpha(std::move(stored));
  Json config = describe(stored, base, is_fused);
  if (const auto parameters = is_fused ? stack_experts(stored, *base.spec) : std::vector<std::string>();
      !parameters.empty()) {
    config["target_parameters"] = parameters;
    config["peft_version"] = "0.19.0";  // The first that orders fused pairs so.
  }
  use_held_names(config, base);
  for (const auto& [path, change] : stored.changes) {
    for (const auto& [role, tensor] : change.tensors) {
      if (role == Role::kRows && path == kHeadPath && adapter.tied_embeddings)
        continue;  // PEFT gives it the embedding's.
      const std::string name =
          tensor_key(held_name(change.has(Role::kSaved) ? peft_spelling(path) : path, base), role, change);
      tensors[name] = tensor.read().to(at::kFloat);
      if (tensors[name].isfinite().all().item<bool>()) continue;
      throw RunError(
          "tensor '{}' holds NaN or infinity, so the adapter was not saved; lower train.learning_rate", name);
    }
  }
  std::vector<StagedFile> files;
  files.push_back(stage_safetensors(folder / kAdapterWeightsFile, tensors));
  ensure(open_safetensors(files.back().temporary_path()).size() == tensors.size(),
         "a saved adapter opens again");
  files.emplace_back(folder / kAdapterConfigFile,
                     config.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
  return files;
}

}  // namespace peftrun
