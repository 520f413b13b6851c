#include "model/families/common/qwen.hpp"

namespace peftrun::families {
namespace {

// With text alone, the three position axes of its RoPE are equal.
ModelSpec read_qwen3_vl(const Family& family, const JsonFields& config) {
  Transformer model(family, config, {.kv_heads = 32, .head_size = 128, .max_positions = 128000});
  model.attention.qk_norm = QkNorm::kEachHead;
  model.read_attention_bias(false);
  model.rope.theta = 5e5;
  return model.build();
}

}  // namespace

Family qwen3_vl() {
  return {.config_section = "text_config", .names = qwen_multimodal_names(), .read = read_qwen3_vl};
}

}  // namespace peftrun::families
