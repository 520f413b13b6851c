#pragma once

#include "model/mixers/gated_delta_net.hpp"
#include "model/mixers/kimi_delta_attention.hpp"
#include "model/transformer.hpp"

// The mixers around the delta rule, as config.json gives them.
namespace peftrun::families {

inline void require_silu(const Transformer& model, const JsonFields& config) {
  if (model.mlp.activation != Activation::kSilu)
    throw config.error("hidden_act",
                       "is not silu, which the gated delta net's convolution needs; use a model with silu");
}

// The defaults are Qwen's.
inline DeltaNetConfig read_delta_net(const JsonFields& config, int64_t hidden,
                                     const DeltaShape& defaults = {16, 32, 128, 128}) {
  const DeltaNetConfig net{
      .hidden = hidden,
      .key_heads = read_at_most(config, "linear_num_key_heads", defaults.key_heads, 4096),
      .value_heads = read_at_most(config, "linear_num_value_heads", defaults.value_heads, 4096),
      .key_size = read_at_most(config, "linear_key_head_dim", defaults.key_size, 256),
      .value_size = read_at_most(config, "linear_value_head_dim", defaults.value_size, 256),
      .conv_width = read_at_most(config, "linear_conv_kernel_dim", 4, 4)};
  if (net.value_heads % net.key_heads != 0)
    throw config.error("linear_num_value_heads", fmt::format("is {}; make it a multiple of the {} key heads",
                                                             net.value_heads, net.key_heads));
  return net;
}

// transformers saves its sizes under keys of its own. The published models have others, in `published`.
inline KimiDeltaConfig read_kimi_delta(const Transformer& model, const JsonFields& config,
                                       const JsonFields& published, const std::string& heads_key) {
  const auto size = [&](const std::string& key, const std::string& published_key, int64_t fallback,
                        int64_t most) {
    return config.has(key) ? read_at_most(config, key, fallback, most)
                           : read_at_most(published, published_key, fallback, most);
  };
  require_silu(model, config);
  return {.hidden = model.spec.hidden,
          .heads = size("linear_num_heads", heads_key, 32, 4096),
          .head_size = size("linear_head_dim", "head_dim", 128, 256),
          .conv_width = size("linear_conv_kernel_dim", "short_conv_kernel_size", 4, 4)};
}

}  // namespace peftrun::families
