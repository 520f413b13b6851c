#include "model/families/common/qwen.hpp"

namespace peftrun::families {
namespace {

ModelSpec read_qwen3(const Family& family, const JsonFields& config) {
  Transformer model(family, config, {.kv_heads = 32, .head_size = 128, .max_positions = 32768});
  model.attention.qk_norm = QkNorm::kEachHead;
  model.read_attention_bias(false);
  read_qwen_window(model, config);
  return model.build();
}

}  // namespace

Family qwen3() { return {.read = read_qwen3}; }

}  // namespace peftrun::families
