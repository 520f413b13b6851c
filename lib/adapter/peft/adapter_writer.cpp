#include "adapter/peft/adapter_writer.hpp"

#include <nlohmann/json.hpp>

#include "adapter/kinds.hpp"
#include "adapter/peft/expert_layouts.hpp"
#include "adapter/peft/plain_alpha.hpp"
#include "adapter/peft/tensor_keys.hpp"
#include "core/strings.hpp"
#include "formats/safetensors.hpp"

namespace peftrun {
namespace {

Json number(double value) {
  return value == std::floor(value) && std::abs(value) < 1e15 ? Json(static_cast<int64_t>(value))
                                                              : Json(value);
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

std::string config_text(const AdapterSpec& adapter, const BaseName& base) {
  const Modules modules = base.spec == nullptr ? Modules() : all_modules(*base.spec);
  Json config{{"peft_type", kind_of(adapter.type).peft_type},
              {"task_type", "CAUSAL_LM"},
              {"base_model_name_or_path", base.path_or_id.empty() ? Json() : Json(base.path_or_id)},
              {"revision", base.revision.empty() || base.revision == "main" ? Json() : Json(base.revision)},
              {"target_modules", short_names(adapter.targets(), modules)},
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
  add_trained_parts(config, adapter, modules);
  if (base.spec != nullptr &&
      !base.spec->family->names.other_parts.empty()) {  // Their layers have the decoder's names.
    const auto& parts = base.spec->family->names.other_parts;
    config["exclude_modules"] =
        fmt::format(".*({}).*", join(std::vector<std::string>(parts.begin(), parts.end()), "|"));
  }
  return config.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace

std::vector<StagedFile> stage_adapter(const fs::path& folder, const AdapterSpec& adapter,
                                      const BaseName& base, Alphas alphas) {
  std::map<std::string, Tensor> tensors;
  AdapterSpec stored =
      fusable(without_rslora(base.spec == nullptr ? adapter : transpose_whole_weights(adapter, *base.spec)));
  if (alphas == Alphas::kFoldIntoB) stored = with_one_alpha(std::move(stored));
  for (const auto& [path, change] : stored.changes) {
    for (const auto& [role, tensor] : change.tensors) {
      if (role == Role::kRows && path == kHeadPath && adapter.tied_embeddings)
        continue;  // PEFT gives it the embedding's.
      const std::string name =
          tensor_key(change.has(Role::kSaved) ? peft_spelling(path) : path, role, change);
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
  files.emplace_back(folder / kAdapterConfigFile, config_text(stored, base));
  return files;
}

}  // namespace peftrun
