#include "planner/job_shape.hpp"

#include "core/files/files.hpp"
#include "core/json_fields.hpp"
#include "model/weights/stored_names.hpp"

namespace peftrun {
namespace {

// Without a word on it, transformers takes a checkpoint for float32.
at::ScalarType stored_dtype(const fs::path& folder) {
  const JsonFields config = JsonFields::read(folder / "config.json");
  for (const char* key : {"dtype", "torch_dtype"}) {
    if (config.is_text(key) && config.text(key)->ends_with("float16")) return at::kBFloat16;
  }
  return at::kFloat;
}

// Whether a quantized checkpoint's routed experts are plain, though its config does not say so.
bool has_plain_experts(const fs::path& folder, const ModelSpec& spec) {
  if (!spec.quantized || spec.quantized->importer->reaches_fused_experts) return false;
  // axolotl's linearized checkpoints have a layer for each expert, which only the weights' names show.
  if (const fs::path index = folder / "model.safetensors.index.json";
      fs::exists(index) && read_text_file(index).find(".experts.up_projs.") != std::string::npos)
    return false;
  const std::string version =
      JsonFields::read(folder / "config.json").text("transformers_version").value_or("4.");
  return spec.family->expert_targets == ExpertTargets::kByParameter || !version.starts_with("4.");
}

}  // namespace

const LazyChange& JobShape::change(const Module& module) const {
  static const LazyChange none;
  const auto found = adapter.changes.find(module.path);
  return found == adapter.changes.end() ? none : found->second;
}

bool JobShape::trains_head() const {
  const auto head = adapter.changes.find(kHeadPath);
  return head != adapter.changes.end() && !head->second.has_only(Role::kRows);
}

ModuleTerms ModuleTerms::of(const JobShape& job, const Module& module) {
  const auto rank_of = [](const LazyChange& change) {
    return change.has(Role::kA) ? static_cast<double>(change.at(Role::kA).rows()) : 0;
  };
  const LazyChange& trained = job.change(module);
  ModuleTerms terms{.rank = rank_of(trained),
                    .dora = trained.has(Role::kMagnitude),
                    .ssf = trained.has(Role::kScale),
                    .saved = trained.has(Role::kSaved)};
  if (terms.saved) return terms;  // The frozen ones are in its starting values.
  for (const LazyChange& change : job.frozen.terms(module)) {
    ++terms.frozen_count;
    terms.frozen_rank += rank_of(change);
    terms.frozen_dora |= change.has(Role::kMagnitude);
    terms.frozen_scale |= change.has(Role::kMagnitude) || change.has(Role::kScale);
  }
  return terms;
}

PretrainedWeights outline_weights(const fs::path& folder, const ModelSpec& spec) {
  const at::ScalarType dtype = stored_dtype(folder);
  const bool are_experts_plain = has_plain_experts(folder, spec);
  PretrainedWeights outline{.spec = spec};
  for (const Module& module : all_modules(spec)) {
    outline.tensors[outline.weight_name(module)] = LazyTensor::filled(module.weight_shape(), 0, dtype);
    if (module.has_bias) outline.tensors[module.bias()] = LazyTensor::filled({module.out}, 0, dtype);
    if (!module.is_projection() || (are_experts_plain && module.part == Module::Part::kExpert)) continue;
    if (!spec.quantized) {
      outline.quantizable.insert(module.weight());
    } else if (const auto format =
                   spec.quantized->outline(stored_paths(spec, module.path), module.out, module.in)) {
      outline.quantized[module.weight()] = {*format};
    }
  }
  return outline;
}

void outline_token_rows(AdapterSpec& adapter, int64_t tokens, const ModelSpec& spec) {
  if (tokens == 0) return;
  for (const Module& module : {Module::embedding(spec), Module::head(spec)}) {
    LazyChange& change = adapter.changes[module.path];
    if (!change.has(Role::kSaved))
      change.tensors[Role::kRows] = LazyTensor::filled({std::ssize(change.row_ids) + tokens, spec.hidden}, 0);
  }
}

int64_t count_parameters(const AdapterSpec& adapter, const std::string& path) {
  const auto found = adapter.changes.find(path);
  if (found == adapter.changes.end()) return 0;
  int64_t count = 0;
  for (const auto& [role, tensor] : found->second.tensors) {
    const bool is_the_embeddings =
        path == kHeadPath && adapter.tied_embeddings && (role == Role::kSaved || role == Role::kRows);
    const bool is_anothers = role == Role::kA && !found->second.a_owner.empty();
    if (role != Role::kBase && !is_the_embeddings && !is_anothers)
      count += c10::multiply_integers(tensor.shape);
  }
  return count;
}

int64_t count_parameters(const AdapterSpec& adapter) {
  int64_t count = 0;
  for (const auto& [path, change] : adapter.changes) count += count_parameters(adapter, path);
  return count;
}

}  // namespace peftrun
