#include "model/transformer.hpp"

namespace peftrun::families {
namespace {

ModelSpec read_hunyuan_v1_dense(const Family& family, const JsonFields& config) {
  Transformer model(family, config, {.max_positions = 2048, .norm_epsilon = 1e-5});
  model.read_attention_bias(false);
  model.attention.qk_norm = QkNorm::kEachHead;
  model.attention.qk_norm_names = {"self_attn.query_layernorm", "self_attn.key_layernorm"};
  model.attention.norms_after_rope = true;
  model.rope.takes_alpha = true;
  return model.build();
}

}  // namespace

Family hunyuan_v1_dense() { return {.read = read_hunyuan_v1_dense}; }

}  // namespace peftrun::families
