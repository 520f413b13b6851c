#include "model/transformer.hpp"

namespace peftrun::families {
namespace {

ModelSpec read_gpt2(const Family& family, const JsonFields& config) {
  Transformer model(family, config,
                    {.max_positions = 1024,
                     .norm_epsilon = 1e-5,
                     .activation = "gelu_new",
                     .gated_mlp = false,
                     .tied_head = true},
                    {.hidden = spelling_in(config, "n_embd", "hidden_size"),
                     .intermediate = "n_inner",
                     .layers = spelling_in(config, "n_layer", "num_hidden_layers"),
                     .heads = spelling_in(config, "n_head", "num_attention_heads"),
                     .max_positions = "n_positions",
                     .norm_epsilon = "layer_norm_epsilon",
                     .activation = "activation_function"});
  model.spec.norms.is_layer_norm = model.spec.norms.has_bias = true;
  model.layout = {.pre_mixer_norm = "ln_1", .pre_ffn_norm = "ln_2"};
  model.attention.qkv = {"attn.c_attn"};
  model.attention.out = "attn.c_proj";
  model.mlp.in = {"mlp.c_fc"};
  model.mlp.out = "mlp.c_proj";
  model.attention.qkv_bias = model.attention.out_bias = model.mlp.bias = {.is_present = true};
  if (!model.read_flag("scale_attn_weights", true)) model.attention.rule.scale = 1;
  if (!model.read_flag("scale_attn_by_inverse_layer_idx", false)) return model.build();
  return model.build(
      [](int64_t layer, LayerConfig& own) { own.attention.rule.scale /= static_cast<double>(layer + 1); });
}

}  // namespace

Family gpt2() {
  return {.names = {.prefix = "transformer.",
                    .embedding = "wte",
                    .positions = "wpe",
                    .blocks = "h",
                    .final_norm = "ln_f",
                    .respellings = {{"transformer.", ""}}},
          .transposed = true,
          .read = read_gpt2};
}

}  // namespace peftrun::families
