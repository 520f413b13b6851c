#include "engine/head_slices.hpp"

#include <ATen/ops/cat.h>

namespace peftrun {
namespace {

Tensor append_head_column(const Tensor& matrix, const Tensor& column) {
  return at::cat({matrix, column.to(matrix.scalar_type()).unsqueeze(1),
                  matrix.new_zeros({matrix.size(0), kHeadBiasColumns - 1})},
                 1);
}

}  // namespace

bool changes_slice(const PeftModel& model, const VocabularySlice& slice) {
  const std::optional<AdaptedHead>& head = model.adapter.head();
  return head && head->touches(slice.first_token, slice.tokens);
}

Tensor head_slice(const PeftModel& model, const VocabularySlice& slice, const Tensor& frozen,
                  const WeightSource& weights) {
  const std::optional<AdaptedHead>& adapted = model.adapter.head();
  Tensor weight = changes_slice(model, slice) ? adapted->slice(frozen, slice.first_token) : frozen;
  const ModelSpec& spec = model.decoder.spec();
  if (!spec.head_has_bias) return weight;
  const Tensor bias = weights.weight(Module::head(spec).bias()).stored().flatten();
  return append_head_column(weight, adapted ? adapted->bias(bias, slice.first_token) : bias);
}

Tensor with_bias_columns(const PeftModel& model, const Tensor& input) {
  return model.decoder.spec().head_has_bias ? append_head_column(input, input.new_ones({input.size(0)}))
                                            : input;
}

Tensor without_bias_columns(const PeftModel& model, const Tensor& gradient) {
  return model.decoder.spec().head_has_bias ? gradient.slice(1, 0, -kHeadBiasColumns) : gradient;
}

}  // namespace peftrun
