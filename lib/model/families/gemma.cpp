#include <cmath>

#include "model/transformer.hpp"

namespace peftrun::families {
namespace {

ModelSpec read_gemma1(const Family& family, const JsonFields& config) {
  Transformer model(family, config,
                    {.kv_heads = 16,
                     .head_size = 256,
                     .max_positions = 8192,
                     .activation = "gelu_pytorch_tanh",
                     .tied_head = true});
  model.spec.norms.weight_offset = 1;
  model.spec.embedding_scale = std::sqrt(real(model.spec.hidden));
  model.read_attention_bias(false);
  // The published configs say "gelu", and mean the form with tanh.
  if (model.mlp.activation == Activation::kGelu) model.mlp.activation = Activation::kGeluTanh;
  return model.build();
}

}  // namespace

Family gemma() { return {.read = read_gemma1}; }

}  // namespace peftrun::families
