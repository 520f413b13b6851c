#include "model/families/common/qwen.hpp"

namespace peftrun::families {
namespace {

ModelSpec read_qwen2(const Family& family, const JsonFields& config) {
  Transformer model(family, config, {.kv_heads = 32, .max_positions = 32768});
  model.attention.qkv_bias.is_present = true;
  read_qwen_window(model, config);
  return model.build();
}

}  // namespace

Family qwen2() { return {.read = read_qwen2}; }

}  // namespace peftrun::families
