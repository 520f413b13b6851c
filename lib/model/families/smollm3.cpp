#include "model/transformer.hpp"

namespace peftrun::families {
namespace {

ModelSpec read_smollm3(const Family& family, const JsonFields& config) {
  Transformer model(family, config, {.kv_heads = 4, .max_positions = 32768, .tied_head = true});
  model.read_attention_bias(false);
  model.mlp.bias = {model.read_flag("mlp_bias", false), "mlp_bias"};
  model.rope.theta = 2e6;
  model.set_full_attention_period(config.count("no_rope_layer_interval").value_or(4));
  // Despite its name, the list has 1 where a block rotates.
  const std::vector<bool> rotates = model.read_layer_flags("no_rope_layers").value_or(model.is_sliding);
  const bool has_window = model.read_flag("use_sliding_window", false);
  for (int64_t layer = 0; layer < model.spec.layers; ++layer)
    model.is_sliding[layer] = has_window && !rotates[layer];
  model.read_sliding_window(std::nullopt);
  model.read_layer_types();
  return model.build([&](int64_t layer, LayerConfig& own) {
    if (!rotates[layer]) own.attention.rope.reset();
  });
}

}  // namespace

Family smollm3() { return {.read = read_smollm3}; }

}  // namespace peftrun::families
