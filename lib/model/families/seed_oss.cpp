#include "model/transformer.hpp"

namespace peftrun::families {
namespace {

ModelSpec read_seed_oss(const Family& family, const JsonFields& config) {
  Transformer model(family, config, {.kv_heads = 8, .head_size = 128, .max_positions = 524288});
  model.attention.qkv_bias = {model.read_flag("attention_bias", true), "attention_bias"};
  model.attention.out_bias = {model.read_flag("attention_out_bias", false), "attention_out_bias"};
  model.mlp.bias = {model.read_flag("mlp_bias", false), "mlp_bias"};
  return model.build();
}

}  // namespace

Family seed_oss() { return {.read = read_seed_oss}; }

}  // namespace peftrun::families
