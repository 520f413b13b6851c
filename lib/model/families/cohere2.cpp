#include "model/transformer.hpp"

namespace peftrun::families {
namespace {

ModelSpec read_cohere2(const Family& family, const JsonFields& config) {
  Transformer model(family, config, {.max_positions = 8192, .norm_epsilon = 1e-5, .tied_head = true},
                    {.norm_epsilon = "layer_norm_eps"});
  model.spec.norms.is_layer_norm = true;
  model.spec.logit_scale = config.positive("logit_scale").value_or(0.0625);
  model.layout = {.pre_ffn_norm = {}, .parallel_residual = true};
  model.read_attention_bias(false);
  model.rotates_adjacent_pairs = true;
  model.read_sliding_window(4096);
  model.set_full_attention_period(config.count("sliding_window_pattern").value_or(4));
  model.read_layer_types();
  return model.build([](int64_t /*layer*/, LayerConfig& own) {
    if (own.attention.rule.window == 0) own.attention.rope.reset();
  });
}

}  // namespace

Family cohere2() { return {.read = read_cohere2}; }

}  // namespace peftrun::families
