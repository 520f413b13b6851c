#include "export/model_tensors.hpp"

#include <ATen/ops/tensor.h>

#include "export/latent_attention.hpp"
#include "export/tensor_map.hpp"
#include "merge/merged_tensor.hpp"

namespace peftrun::gguf {
namespace {

using Use = FileTensor::Use;

Use use_of(const Destination& to, const ModelSpec& spec) {
  const Module& module = to.modules.front();
  if (module.kind == Module::Kind::kHead) return Use::kHead;
  if (module.kind == Module::Kind::kEmbedding) return spec.tied_head ? Use::kHead : Use::kMatrix;
  if (module.kind == Module::Kind::kLayerEmbedding) return Use::kHead;
  if (!module.is_projection()) return Use::kFloat32;
  // As in llama-quantize: values and down projections, in the outer eighths and in each third block between.
  const int64_t eighth = spec.layers / 8;
  const bool is_chosen_block =
      module.layer < eighth || module.layer >= 7 * spec.layers / 8 || (module.layer - eighth) % 3 == 2;
  const bool is_sensitive = to.name.ends_with("attn_v") || to.name.find("ffn_down") != std::string::npos;
  return is_chosen_block && is_sensitive ? Use::kSensitiveMatrix : Use::kMatrix;
}

// llama.cpp stores what it multiplies by: a norm's weight with its offset, and the decay rate for its log.
LazyTensor values_for_llama_cpp(const MergedTensor& merged, const Module& module, bool is_bias) {
  const float offset = is_bias ? 0 : module.weight_offset;
  const bool is_log_rate = module.path.ends_with(".A_log");
  return {merged.source.origin, merged.source.shape, at::kFloat, [=](int64_t first, int64_t count) {
            Tensor rows = merged.source.read_rows(first, count).to(at::kFloat);
            if (merged.transform) rows = merged.transform(rows, first);
            return is_log_rate ? rows.exp().neg() : offset != 0 ? rows.add(offset) : rows;
          }};
}

FileTensor merged_file_tensor(const Destination& to, bool is_bias, const FrozenModel& weights,
                              const MergeTarget& target) {
  const Module& first = to.modules.front();
  std::vector<int64_t> shape = is_bias ? std::vector{first.out} : first.weight_shape();
  if (to.rows.defined()) shape[0] = to.rows.numel();
  const char* const suffix = first.kind == Module::Kind::kTensor || to.is_whole_name ? ""
                             : is_bias                                               ? ".bias"
                                                                                     : ".weight";
  FileTensor tensor{{to.name + suffix, to.shape_in_file(shape)},
                    is_bias ? Use::kFloat32 : use_of(to, weights.sources().spec)};
  for (const Module& module : to.modules) {
    const std::string name = is_bias ? module.bias() : module.weight();
    tensor.is_changed |= weights.is_replaced(name) || !weights.terms(module).empty();
    tensor.parts.emplace_back([&weights, target, module, name, is_bias, rows = to.rows,
                               factors = to.row_factors, heads = to.transposed_heads,
                               columns = is_bias ? Tensor() : to.columns](MergeProgress& progress) {
      const MergedTensor merged = MergedTensor::open(weights, target, module, name, progress);
      const LazyTensor values =
          with_row_factors(rearranged(values_for_llama_cpp(merged, module, is_bias), rows, columns), factors);
      return heads > 0 ? transpose_each_head(values, heads) : values;
    });
  }
  return tensor;
}

}  // namespace

std::vector<FileTensor> model_tensors(const FrozenModel& weights, const MergeTarget& target,
                                      const Hyperparameters& model) {
  const ModelSpec& spec = weights.sources().spec;
  std::vector<FileTensor> tensors;
  for (const auto& [name, factors] : model.rope_factors) {
    const LazyTensor values = LazyTensor::from(at::tensor(factors, at::kFloat));
    tensors.push_back(
        {.info = {name, values.shape}, .parts = {[values](MergeProgress&) { return LazyTensor(values); }}});
  }
  for (Destination& to : destinations_of(spec, model)) {
    if (to.modules.front().kind == Module::Kind::kHead && spec.tied_head) {
      if (!model.architecture->has(kOwnHead)) continue;
      to.modules = {Module::embedding(spec)};
    }
    tensors.push_back(merged_file_tensor(to, /*is_bias=*/false, weights, target));
    if (to.modules.front().has_bias)
      tensors.push_back(merged_file_tensor(to, /*is_bias=*/true, weights, target));
  }
  return tensors;
}

}  // namespace peftrun::gguf
