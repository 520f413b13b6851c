#include "adapter/peft/stored_adapter.hpp"

#include <algorithm>
#include <array>

#include "adapter/peft/adapter_checks.hpp"
#include "adapter/peft/expert_layouts.hpp"
#include "adapter/peft/other_formats.hpp"
#include "adapter/peft/tensor_keys.hpp"
#include "core/console/log.hpp"
#include "formats/weight_files.hpp"
#include "model/weights/stored_names.hpp"

namespace peftrun {
namespace {

using Severity = Problem::Severity;

void read_config(StoredAdapter& adapter) {
  const fs::path file = adapter.folder / kAdapterConfigFile;
  if (!fs::exists(fs::symlink_status(file))) {
    adapter.problems.push_back(
        {Severity::kRepairable,
         fmt::format("{}: it is missing, and the tensors do not give alpha; find it, or write a new one with "
                     "`peftrun inspect-adapter --repair DIR --set alpha=N`",
                     file.string())});
    return;
  }
  try {
    adapter.config = PeftConfig::read(file);
  } catch (const InputError& error) {
    adapter.problems.push_back({Severity::kError, error.what()});
  }
}

void open_tensors(StoredAdapter& adapter) {
  const fs::path legacy = adapter.folder / "adapter_model.bin";
  adapter.weights_file = adapter.folder / "adapter_model.safetensors";
  if (!fs::exists(fs::symlink_status(adapter.weights_file)) && fs::exists(legacy))
    adapter.weights_file = legacy;
  try {
    adapter.tensors = open_weights(adapter.weights_file);
  } catch (const InputError& error) {
    adapter.problems.push_back({Severity::kError, error.what()});
    return;
  }
  if (!adapter.tensors.empty()) return;
  adapter.report(Severity::kError, "",
                 "it holds no tensors, as when a sharded or wrapped model's state was filtered before it was "
                 "gathered; the values are lost, so save the adapter again from a checkpoint");
}

// What is wrong with the tensor by itself, if anything.
std::optional<std::string> fault_of(const StoredTensor& tensor, const TensorKey& key,
                                    const StoredAdapter& adapter) {
  if (!tensor.dtype || !at::isFloatingType(*tensor.dtype)) {
    return fmt::format("has type {}, so was saved quantized; save it as F32, BF16 or F16", tensor.type_name);
  }
  const bool is_matrix = key.role == Role::kA || key.role == Role::kB || key.role == Role::kRows;
  const bool may_be_matrix = is_matrix || key.role == Role::kBase || key.role == Role::kSaved;
  const size_t dimensions = tensor.shape.size();
  if (tensor.bytes > 0 && (dimensions == 2 ? may_be_matrix : dimensions == 1 && !is_matrix))
    return std::nullopt;
  std::string expected = is_matrix ? "a matrix" : "a vector";
  if (adapter.config && (key.role == Role::kA || key.role == Role::kB)) {
    expected = fmt::format(fmt::runtime(key.role == Role::kA ? "[{}, inputs]" : "[outputs, {}]"),
                           adapter.config->rank_of(key.path));
  }
  return describe_misshapen(tensor.shape, expected);
}

bool is_finite(const LazyTensor& tensor) {
  bool finite = true;
  tensor.for_each_slab(
      [&](int64_t /*first*/, const Tensor& rows) { finite = finite && rows.isfinite().all().item<bool>(); });
  return finite;
}

void place_tensor(StoredAdapter& adapter, const StoredTensor& tensor) {
  std::optional<TensorKey> key = parse_tensor_key(tensor.name);
  if (!key)
    return adapter.report(
        Severity::kError, tensor.name,
        "is no part of a LoRA, DoRA or SSF adapter; remove it, or have PEFT merge the adapter");
  // PEFT stores a resized embedding that it did not train under its plain name.
  if (key->is_bare && key->role == Role::kSaved && is_embedding_or_head_path(key->path) && adapter.config &&
      !adapter.config->is_saved(key->path)) {
    key->role = Role::kBase;
  }
  if (key->is_renamed && !std::exchange(adapter.has_foreign_names, true)) {
    adapter.report(Severity::kWarning, tensor.name,
                   fmt::format("is read as part of {}, and others like it likewise. {}, so PEFT would skip "
                               "them; `peftrun inspect-adapter --repair DIR` writes a copy that it loads",
                               key->path, kForeignNames));
  }
  const auto [earlier, is_first] = adapter.names.try_emplace({key->path, key->role}, tensor.name);
  if (const auto fault = fault_of(tensor, *key, adapter))
    return adapter.report(Severity::kError, tensor.name, *fault);
  const LazyTensor values = LazyTensor::from(tensor);
  if (!is_finite(values)) {
    return adapter.report(
        Severity::kError, tensor.name,
        "holds NaN or infinity, so the run that saved it had diverged; use an earlier save");
  }
  const auto [placed, is_new] = adapter.spec.changes[key->path].tensors.try_emplace(key->role, values);
  if (!is_first && !is_new && !placed->second.has_same_values(values)) {
    adapter.report(
        Severity::kError, tensor.name,
        fmt::format("has the same place as '{}', as when two adapters share a file; save one alone",
                    earlier->second));
  }
}

// Tests for a tensor with `part` in its name, in a decoder that has the name of LLaVA's checkpoints.
auto in_saved_decoder(std::string_view part) {
  return [part](const StoredTensors::value_type& entry) {
    return entry.first.find(".language_model.model.") != std::string::npos &&
           entry.first.find(part) != std::string::npos;
  };
}

}  // namespace

StoredAdapter StoredAdapter::read(const fs::path& folder, Swapped swapped) {
  StoredAdapter adapter{.folder = folder};
  if (const std::optional<std::string> message = describe_other_format(folder)) {
    adapter.problems.push_back({Severity::kError, *message});
    return adapter;
  }
  read_config(adapter);
  const bool is_old = adapter.config && adapter.config->swaps_expert_sides;
  if (adapter.config && swapped != Swapped::kBeforePeft019)
    adapter.config->swaps_expert_sides = swapped == Swapped::kSincePeft019 && !is_old;
  open_tensors(adapter);
  for (const auto& [name, tensor] : adapter.tensors) place_tensor(adapter, tensor);
  if (std::ranges::any_of(adapter.tensors, in_saved_decoder(".feed_forward."))) {  // Only Llama 4 has those.
    ModelSpec model;
    model.family = &*std::ranges::find(all_families(), "llama4", &Family::model_type);
    adapter.accept_saved_names(model);
  }
  split_fused_experts(adapter);
  if (swapped == Swapped::kSincePeft019) adapter.has_swapped_experts = adapter.has_fused_experts && is_old;
  settle_and_check(adapter);
  return adapter;
}

bool StoredAdapter::is_sound() const { return std::ranges::none_of(problems, &Problem::is_error); }

void StoredAdapter::rename(const std::function<std::string(const std::string&)>& new_path) {
  for (const auto& [place, name] : std::map(names)) {
    const std::string path = new_path(place.first);
    if (names.contains({path, place.second})) continue;
    names.erase(place);
    names[{path, place.second}] = name;
    if (auto change = spec.changes.extract(place.first)) spec.changes[path] = std::move(change.mapped());
  }
}

void StoredAdapter::accept_saved_names(const ModelSpec& model) {
  const auto is_as_saved = [&](const auto& entry) {
    std::string name = entry.first;
    const std::optional<TensorKey> key = parse_tensor_key(name);
    if (!key || is_in_other_part(model, key->path)) return true;
    const std::string saved = saved_path(model, key->path);
    const size_t at = name.find(saved);
    return at != std::string::npos &&
           !parse_tensor_key(name.replace(at, saved.size(), key->path)).value_or(*key).is_renamed;
  };
  if (!std::ranges::all_of(tensors, is_as_saved)) return;
  has_foreign_names = false;
  std::erase_if(problems, [](const Problem& problem) {
    return problem.message.find(kForeignNames) != std::string::npos;
  });
}

bool StoredAdapter::may_have_saved_names() const {
  return std::ranges::any_of(tensors, in_saved_decoder("")) &&
         std::ranges::none_of(tensors, in_saved_decoder(".mlp."));
}

void StoredAdapter::require_sound() const {
  const auto errors = std::ranges::count_if(problems, &Problem::is_error);
  if (errors > 0) {
    throw InputError(
        "{}{}", std::ranges::find_if(problems, &Problem::is_error)->message,
        errors == 1 ? "" : fmt::format(". `peftrun inspect-adapter` lists the other {}", errors - 1));
  }
  for (const Problem& problem : problems) log::warn("{}", problem.message);
}

void StoredAdapter::report(Severity severity, const std::string& tensor, const std::string& fault) {
  problems.push_back({severity,
                      fmt::format("{}: {}{}", weights_file.string(),
                                  tensor.empty() ? "" : "tensor '" + tensor + "' ", fault),
                      tensor});
}

void StoredAdapter::report_missing(const std::string& path, Role role) {
  const std::string name = tensor_key(path, role, {});
  if (tensors.empty() || names.contains({path, role}) ||
      std::ranges::count(problems, name, &Problem::tensor) > 0)
    return;
  report(Severity::kError, name,
         fmt::format(
             "is missing, though {} calls for it. Only some ranks' or stages' tensors were saved, or the "
             "config or base is another adapter's; save it again",
             kAdapterConfigFile));
}

bool is_adapter_folder(const fs::path& folder) {
  const auto has = [&](const char* name) { return fs::exists(folder / name); };
  return has(kAdapterConfigFile) &&
         std::ranges::none_of(std::array{"model.safetensors", "model.safetensors.index.json",
                                         "pytorch_model.bin", "pytorch_model.bin.index.json"},
                              has);
}

}  // namespace peftrun
