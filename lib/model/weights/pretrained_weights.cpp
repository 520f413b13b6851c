#include "model/weights/pretrained_weights.hpp"

#include <algorithm>

#include "core/console/log.hpp"
#include "formats/weight_files.hpp"
#include "model/weights/fused_experts.hpp"
#include "model/weights/qkv_convolutions.hpp"
#include "model/weights/stored_names.hpp"

namespace peftrun {
namespace {

constexpr const char* kByConfig = "according to config.json; use the config that belongs to these weights";

// axolotl's linearized checkpoints have "experts.up_projs.3.weight" for "experts.3.up_proj.weight".
std::string with_expert_number_first(const std::string& name) {
  for (const std::string_view layer : {"gate_proj", "up_proj", "down_proj"}) {
    const std::string list = fmt::format(".experts.{}s.", layer);
    const size_t at = name.find(list);
    const size_t end = at == std::string::npos ? at : name.find('.', at + list.size());
    if (end == std::string::npos) continue;
    const std::string number = name.substr(at + list.size(), end - at - list.size());
    return fmt::format("{}.experts.{}.{}{}", name.substr(0, at), number, layer, name.substr(end));
  }
  return name;
}

// Takes tensors out of the files, so that what is left at the end has no place in the model.
class TensorMatcher {
 public:
  TensorMatcher(const fs::path& folder, const ModelSpec& spec)
      : folder_(folder),
        stored_(open_model_weights(folder)),
        model_{.spec = spec, .fingerprint = fingerprint(stored_)} {}

  PretrainedWeights run() && {
    const ModelSpec& spec = model_.spec;
    refuse_foreign_layouts();
    restore_prefix();
    if (spec.experts > 0) rename(with_expert_number_first);
    for (const auto& block : spec.blocks) {
      for (const FusedExperts& fused : fused_experts_of(*block, spec)) split(fused);
    }
    model_.tensors.merge(take_qkv_convolutions(stored_, spec));
    for (NgramTable& table : model_.spec.ngram_tables) take_ngram_table(table);
    for (const Module& module : all_modules(spec)) {
      if (module.spans_vocabulary() && spec.tied_head) continue;
      if (module.kind == Module::Kind::kTensor) {
        if (!model_.tensors.contains(module.path))
          model_.tensors[module.path] = LazyTensor::from(take(stored_name(module.path), module.shape));
        continue;
      }
      const std::string path = stored_path(module);
      if (!model_.tensors.contains(module.weight()))
        model_.tensors[module.weight()] = take_weight(module, path);
      if (module.has_bias && !model_.tensors.contains(module.bias()))
        model_.tensors[module.bias()] = LazyTensor::from(take(path + ".bias", {module.out}));
      if (module.is_projection() && !spec.quantized) model_.quantizable.insert(module.weight());
    }
    if (spec.tied_head) take_tied_embeddings();
    take_the_rest();
    return std::move(model_);
  }

 private:
  void refuse_foreign_layouts() const {
    if (std::ranges::none_of(stored_, [](const auto& entry) {
          return entry.first.find(".gate_up_projs.") != std::string::npos;
        }))
      return;
    throw InputError(
        "{}: its experts are in Unsloth's own layout (gate_up_projs), which is not supported; use the "
        "original checkpoint, whose MXFP4 experts are as small",
        folder_.string());
  }

  // AutoModel saves the decoder alone, without the first part of its names. torch.compile and
  // DistributedDataParallel put one more before all names.
  void restore_prefix() {
    for (const std::string_view wrapper : {"module.", "_orig_mod.", "module."}) {
      if (std::ranges::all_of(stored_, [&](const auto& entry) { return entry.first.starts_with(wrapper); }))
        rename([&](const std::string& name) { return name.substr(wrapper.size()); });
    }
    const std::string embedding = Module::embedding(model_.spec).weight();
    const std::string prefix = embedding.substr(0, embedding.find('.') + 1);
    if (stored_.contains(embedding) || !stored_.contains(embedding.substr(prefix.size()))) return;
    is_decoder_alone_ = true;
    const std::vector<std::string> heads = stored_paths(model_.spec, kHeadPath);
    rename([&](const std::string& name) {
      const bool is_head =
          std::ranges::any_of(heads, [&](const auto& head) { return name.starts_with(head); });
      return is_head || name.starts_with(prefix) || is_in_other_part(model_.spec, name) ? name
                                                                                        : prefix + name;
    });
  }

  // Two tensors that would get one name stay as they are, and so are found to have no place.
  void rename(const std::function<std::string(const std::string&)>& new_name) {
    StoredTensors renamed;
    for (const auto& [name, tensor] : stored_) {
      const std::string wanted = new_name(name);
      renamed.emplace(stored_.contains(wanted) ? name : wanted, tensor);
    }
    stored_ = std::move(renamed);
  }

  // A quantized weight may have any name in its module.
  bool has_weight(const std::string& path) const {
    if (!model_.spec.quantized) return stored_.contains(path + ".weight");
    const auto next = stored_.lower_bound(path + ".");
    return next != stored_.end() && next->first.starts_with(path + ".");
  }

  // One spelling may lie inside another, as Granite's "router.layer" does in "router".
  std::string stored_path(const Module& module) const {
    std::vector<std::string> paths = stored_paths(model_.spec, module.path);
    std::erase_if(paths, [&](const std::string& path) { return !has_weight(path); });
    return paths.empty() ? saved_path(model_.spec, module.path)
                         : std::ranges::max(paths, {}, &std::string::size);
  }

  // Of a tensor, by its whole name.
  std::string stored_name(const std::string& name) const {
    for (const std::string& spelling : stored_paths(model_.spec, name)) {
      if (stored_.contains(spelling)) return spelling;
    }
    return saved_path(model_.spec, name);
  }

  StoredTensor take_any(const std::string& name) {
    const auto found = stored_.extract(name);
    if (found.empty() && is_decoder_alone_ && name == saved_path(model_.spec, kHeadPath) + ".weight") {
      throw InputError(
          "{}: it has no head, since it was saved through AutoModel and config.json does not tie the head to "
          "the embedding; save it from AutoModelForCausalLM",
          folder_.string());
    }
    if (found.empty()) {
      throw InputError(
          "{}: its weights lack tensor '{}', which config.json calls for; download the model again, or use "
          "the config that belongs to these weights",
          folder_.string(), name);
    }
    return found.mapped();
  }

  StoredTensor take(const std::string& name, at::IntArrayRef shape) {
    StoredTensor tensor = take_any(name);
    tensor.expect_floats(shape, kByConfig);
    return tensor;
  }

  // A merge copies it. If `expected` has values, it must have those.
  std::vector<int64_t> take_integers(const std::string& name, int64_t count,
                                     const std::vector<int64_t>& expected = {}) {
    const StoredTensor stored = take_any(stored_name(name));
    const std::string origin = fmt::format("{}: tensor '{}'", stored.file->path().string(), stored.name);
    if (stored.dtype != at::kLong || stored.shape != std::vector{count})
      throw InputError("{} is {} {}, but should be I64 [{}] {}", origin, stored.type_name,
                       format_shape(stored.shape), count, kByConfig);
    const Tensor read = stored.read();
    std::vector<int64_t> values(read.data_ptr<int64_t>(), read.data_ptr<int64_t>() + count);
    if (!expected.empty() && values != expected)
      throw InputError("{} holds {}, but should hold {} {}", origin, format_shape(values),
                       format_shape(expected), kByConfig);
    model_.other_parts[saved_path(model_.spec, name)] = LazyTensor::from(stored);
    return values;
  }

  // Its hash, and its shards if it is stored in one piece, as transformers holds it.
  void take_ngram_table(NgramTable& table) {
    const int64_t heads = std::ssize(table.head_rows);
    table.multipliers = take_integers(table.path + ".layer_multipliers", table.longest);
    take_integers(table.path + ".ngram_heads_vocab_sizes", heads, table.head_rows);
    take_integers(table.path + ".ngram_heads_offsets", heads, table.head_offsets());
    const std::string name = stored_name(table.path + ".ngram_embedding.weight");
    if (!stored_.contains(name)) return;
    const StoredTensor whole = take(name, {table.rows, table.width});
    for (int64_t first = 0; const Module& shard : table.shard_modules(model_.spec.layers)) {
      model_.tensors[shard.weight()] = LazyTensor::from(whole.rows(first, shard.in));
      first += shard.in;
    }
  }

  LazyTensor take_weight(const Module& module, const std::string& path) {
    if (const auto quantized = take_quantized(path + ".weight")) return keep_quantized(module, *quantized);
    const bool is_transposed = model_.spec.family->transposed && module.kind == Module::Kind::kLinear;
    return is_transposed ? LazyTensor::transpose_of(take(path + ".weight", {module.in, module.out}))
                         : LazyTensor::from(take(path + ".weight", module.weight_shape()));
  }

  LazyTensor keep_quantized(const Module& module, const StoredQuantized& quantized) {
    const LazyTensor& values = quantized.values;
    if (values.shape != module.weight_shape())
      throw InputError("{} has shape {}, but should have {} {}", values.origin, format_shape(values.shape),
                       format_shape(module.weight_shape()), kByConfig);
    model_.quantized[module.weight()] = quantized;
    return values;
  }

  // Quantized experts lie as [experts, out, in] in every family.
  void split_quantized(const FusedExperts& fused) {
    if (!model_.spec.quantized || fused.is_bias) return;
    for (const std::string& name : stored_paths(model_.spec, fused.name)) {
      const auto parts =
          model_.spec.quantized->importer->take_fused(stored_, name, fused.modules_per_expert());
      if (parts.empty()) continue;
      if (parts.size() != fused.modules.size()) {
        throw InputError("{} has {} experts, but should have {} {}", parts.front().values.origin,
                         std::ssize(parts) / fused.modules_per_expert(), fused.experts, kByConfig);
      }
      for (size_t i = 0; i < parts.size(); ++i)
        model_.tensors[fused.modules[i].weight()] = keep_quantized(fused.modules[i], parts[i]);
      return;
    }
  }

  // If the experts are stored fused, gives each of the modules its part.
  void split(const FusedExperts& fused) {
    split_quantized(fused);
    const std::string name = stored_name(fused.name);
    if (!stored_.contains(name)) return;
    const StoredTensor whole = take(name, fused.shape());
    const int64_t per_expert = fused.modules_per_expert();
    for (int64_t i = 0; i < std::ssize(fused.modules); ++i) {
      const Module& module = fused.modules[i];
      const StoredTensor expert = whole.entry(i / per_expert);
      const int64_t first = i % per_expert * module.out;
      model_.tensors[fused.part_name(module)] = fused.is_transposed
                                                    ? LazyTensor::transpose_of(expert, first, module.out)
                                                    : LazyTensor::from(expert.rows(first, module.out));
    }
  }

  std::optional<StoredQuantized> take_quantized(const std::string& name) {
    return model_.spec.quantized ? model_.spec.quantized->importer->take(stored_, name) : std::nullopt;
  }

  // Tied embeddings may be stored under either name, or under both. As in transformers, two that differ are
  // not tied.
  void take_tied_embeddings() {
    const Module embedding = Module::embedding(model_.spec);
    const Module head = Module::head(model_.spec);
    const auto is_stored = [&](const Module& module) { return has_weight(stored_path(module)); };
    const bool has_only_head = is_stored(head) && !is_stored(embedding);
    const LazyTensor& values = model_.tensors[embedding.weight()] =
        take_weight(embedding, stored_path(has_only_head ? head : embedding));
    if (!is_stored(head)) return;
    const LazyTensor twin = take_weight(head, stored_path(head));
    if (twin.has_same_values(values)) return;
    log::warn(
        "{}: config.json ties the head to the embedding, but their stored values differ; using each as "
        "stored",
        folder_.string());
    model_.spec.tied_head = false;
    model_.tensors[head.weight()] = twin;
  }

  void take_the_rest() {
    // Old checkpoints store what the config also gives: frequencies, and causal masks.
    std::erase_if(stored_, [](const auto& entry) {
      return std::ranges::any_of(
          std::array{"rotary_emb.inv_freq", ".attn.bias", ".attention.bias", ".masked_bias"},
          [&](const char* ending) { return entry.first.ends_with(ending); });
    });
    if (const std::optional<StoredFormat>& format = model_.spec.quantized) {
      const auto is_kept = [&](const std::string& name) { return is_in_other_part(model_.spec, name); };
      for (const auto& [name, quantized] : format->take_rest(stored_, is_kept)) {
        model_.quantized[name] = quantized;
        model_.other_parts[name] = quantized.values;
      }
    }
    for (const auto& [name, tensor] : stored_) {
      if (!is_in_other_part(model_.spec, name) || tensor.bytes == 0) {
        throw InputError(
            "{}: tensor '{}' has no place in the model that config.json describes; use the config that "
            "belongs to these weights, or remove the tensor",
            tensor.file->path().string(), name);
      }
      tensor.expect_floats(tensor.shape, "");
      model_.other_parts[name] = LazyTensor::from(tensor);
    }
  }

  fs::path folder_;
  StoredTensors stored_;
  PretrainedWeights model_;
  bool is_decoder_alone_ = false;
};

}  // namespace

PretrainedWeights PretrainedWeights::open(const fs::path& folder, const ModelSpec& spec) {
  return TensorMatcher(folder, spec).run();
}

std::string PretrainedWeights::weight_name(const Module& module) const {
  return module.spans_vocabulary() && spec.tied_head ? Module::embedding(spec).weight() : module.weight();
}

Tensor PretrainedWeights::read_bias(const Module& module) const {
  const auto found = tensors.find(module.bias());
  return found == tensors.end() ? Tensor() : found->second.read().to(at::kFloat);
}

}  // namespace peftrun
