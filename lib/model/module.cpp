#include "model/module.hpp"

#include "model/model_spec.hpp"

namespace peftrun {
namespace {

std::string in_decoder(const ModelSpec& spec, std::string_view name) {
  return fmt::format("{}{}", spec.family->names.prefix, name);
}

}  // namespace

Module Module::embedding(const ModelSpec& spec) {
  return {in_decoder(spec, spec.family->names.embedding), Kind::kEmbedding, spec.layers, spec.vocabulary,
          spec.hidden};
}

Module Module::head(const ModelSpec& spec) {
  return {kHeadPath, Kind::kHead, spec.layers, spec.hidden, spec.vocabulary, spec.head_has_bias};
}

Module Module::final_norm(const ModelSpec& spec) {
  return spec.final_norm.value_or(spec.norms)
      .module(in_decoder(spec, spec.family->names.final_norm), spec.layers - 1, spec.hidden);
}

std::optional<Module> Module::positions(const ModelSpec& spec) {
  if (spec.family->names.positions.empty()) return std::nullopt;
  return Module{in_decoder(spec, spec.family->names.positions), Kind::kPositions, 0, spec.max_positions,
                spec.hidden};
}

std::optional<Module> Module::layer_embedding(const ModelSpec& spec) {
  if (!spec.layer_embedding) return std::nullopt;
  return Module{in_decoder(spec, "embed_tokens_per_layer"), Kind::kLayerEmbedding, spec.layers,
                spec.layer_embedding->tokens, spec.layers * spec.layer_embedding->width};
}

std::vector<int64_t> Module::weight_shape() const {
  if (kind == Kind::kTensor) return shape;
  if (kind == Kind::kNorm) return {out};
  return kind == Kind::kLinear || kind == Kind::kHead ? std::vector{out, in} : std::vector{in, out};
}

Module NormStyle::module(std::string path, int64_t layer, int64_t width) const {
  return {.path = std::move(path),
          .kind = Module::Kind::kNorm,
          .layer = layer,
          .in = width,
          .out = width,
          .has_bias = has_bias,
          .weight_offset = weight_offset,
          .epsilon = epsilon,
          .subtracts_mean = is_layer_norm,
          .norm_groups = groups};
}

}  // namespace peftrun
