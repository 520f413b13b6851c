#include <algorithm>

#include "model/transformer.hpp"

namespace peftrun::families {
namespace {

ModelSpec read_qwen3_moe(const Family& family, const JsonFields& config) {
  Transformer model(family, config, {.kv_heads = 4, .max_positions = 32768});
  model.attention.qk_norm = true;
  model.read_attention_bias(false);
  if (model.read_flag("use_sliding_window", false)) model.read_sliding_window(4096);

  ExpertsConfig& experts =
      model.read_experts(spelling_in(config, "num_experts", "num_local_experts"), 128, 8);
  experts.expert.width = config.count("moe_intermediate_size").value_or(768);
  experts.normalizes = model.read_flag("norm_topk_prob", false);
  const int64_t step = config.count("decoder_sparse_step").value_or(1);
  const std::vector<double> dense = config.numbers("mlp_only_layers").value_or(std::vector<double>());
  for (int64_t layer = 0; layer < model.spec.layers; ++layer) {
    if ((layer + 1) % step != 0 || std::ranges::count(dense, static_cast<double>(layer)) > 0)
      model.dense_layers.insert(layer);
  }
  return model.build();
}

}  // namespace

Family qwen3_moe() { return {.overflows_float16 = true, .read = read_qwen3_moe}; }

}  // namespace peftrun::families
