#include "model/families/common/qwen.hpp"

namespace peftrun::families {
namespace {

ModelSpec read_qwen3_moe(const Family& family, const JsonFields& config) {
  Transformer model(family, config, {.kv_heads = 4, .max_positions = 32768});
  model.attention.qk_norm = QkNorm::kEachHead;
  model.read_attention_bias(false);
  if (model.read_flag("use_sliding_window", false)) model.read_sliding_window(4096);
  read_qwen_experts(model, config, {.count = 128, .top_k = 8, .width = 768});
  return model.build();
}

}  // namespace

Family qwen3_moe() { return {.overflows_float16 = true, .read = read_qwen3_moe}; }

}  // namespace peftrun::families
