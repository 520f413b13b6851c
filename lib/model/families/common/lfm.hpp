#pragma once

#include "model/mixers/short_convolution.hpp"
#include "model/transformer.hpp"

// Liquid's models, in which most blocks have a short convolution in place of attention.
namespace peftrun::families {

inline ModelNames lfm_names() { return {.final_norm = "embedding_norm"}; }

// The convolution is the local mixer.
inline Transformer read_lfm(const Family& family, const JsonFields& config, TransformerDefaults defaults,
                            int64_t default_taps) {
  constexpr int64_t kMostTaps = 64;
  defaults.max_positions = 128000;
  defaults.norm_epsilon = 1e-5;
  defaults.tied_head = true;
  Transformer model(
      family, config, defaults,
      {.intermediate =
           config.has("block_ff_dim") && family.model_type == "lfm2" ? "block_ff_dim" : "intermediate_size",
       .norm_epsilon = spelling_in(config, "norm_eps", "rms_norm_eps")});
  model.layout = {.pre_mixer_norm = "operator_norm", .pre_ffn_norm = "ffn_norm"};
  model.attention.qk_norm = QkNorm::kEachHead;
  model.rope.theta = 1e6;
  model.mlp.in = {"feed_forward.w1", "feed_forward.w3"};
  model.mlp.out = "feed_forward.w2";
  model.local_mixer = make_half<ShortConvolution>(
      ShortConvolutionConfig{.hidden = model.spec.hidden,
                             .taps = read_at_most(config, "conv_L_cache", default_taps, kMostTaps),
                             .has_bias = model.read_flag("conv_bias", false)});
  return model;
}

// What LFM2 and its form with experts share.
inline Transformer read_lfm2_blocks(const Family& family, const JsonFields& config,
                                    int64_t default_intermediate) {
  Transformer model = read_lfm(family, config, {.intermediate = default_intermediate, .kv_heads = 8}, 3);
  model.spec.tied_head = model.read_flag("tie_embedding", model.spec.tied_head);
  model.attention.qk_norm_names = {"self_attn.q_layernorm", "self_attn.k_layernorm"};
  model.attention.out = "self_attn.out_proj";
  const std::optional<std::vector<double>> attending = config.numbers("full_attn_idxs");
  for (int64_t layer = 0; layer < model.spec.layers; ++layer)
    model.is_sliding[layer] = attending && std::ranges::count(*attending, real(layer)) == 0;
  model.read_layer_types("conv");
  return model;
}

}  // namespace peftrun::families
