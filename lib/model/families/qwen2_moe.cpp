#include "model/families/common/qwen.hpp"

namespace peftrun::families {
namespace {

ModelSpec read_qwen2_moe(const Family& family, const JsonFields& config) {
  Transformer model(family, config, {.kv_heads = 16, .max_positions = 32768});
  model.attention.qkv_bias = {model.read_flag("qkv_bias", true), "qkv_bias"};
  if (model.read_flag("use_sliding_window", false)) model.read_sliding_window(4096);
  // Unlike in Qwen2, the window is in every other block below max_window_layers.
  const double end = config.number("max_window_layers").value_or(28);
  for (int64_t layer = 0; layer < model.spec.layers; ++layer)
    model.is_sliding[layer] = layer % 2 == 0 && real(layer) < end;
  model.read_layer_types();
  read_qwen_experts(model, config, {.count = 60, .top_k = 4, .width = 1408, .shared_width = 5632});
  return model.build();
}

}  // namespace

Family qwen2_moe() { return {.expert_targets = ExpertTargets::kByNameWithRouters, .read = read_qwen2_moe}; }

}  // namespace peftrun::families
