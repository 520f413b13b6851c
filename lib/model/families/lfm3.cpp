#include "model/families/common/lfm.hpp"

namespace peftrun::families {
namespace {

ModelSpec read_lfm3(const Family& family, const JsonFields& config) {
  Transformer model = read_lfm(family, config, {.kv_heads = 4, .head_size = 128}, 7);
  if (model.read_flag("use_sandwich_norm", true)) {
    model.layout.post_mixer_norm = "post_operator_norm";
    model.layout.post_ffn_norm = "post_ffn_norm";
  }
  model.attention.has_head_gate = model.read_flag("use_attention_gate", true);
  model.read_attention_bias(false);
  model.read_sliding_window(256);
  model.rope.local_theta = 1e6;
  model.rope.needs_settings = true;

  const auto types = model.read_layer_names("layer_types", {"conv", "sliding_attention", "full_attention"});
  const auto has_window = [&](int64_t layer) {
    return types ? (*types)[layer] == "sliding_attention" : layer % 4 == 0 && layer > 0;
  };
  for (int64_t layer = 0; layer < model.spec.layers; ++layer)
    model.is_sliding[layer] = types ? (*types)[layer] != "full_attention" : layer % 4 != 2;
  return model.build([&](int64_t layer, LayerConfig& own) {
    if (has_window(layer)) own.mixer = make_half<Attention>(own.attention);
  });
}

}  // namespace

Family lfm3() {
  ModelNames names = lfm_names();
  names.respellings = {{"self_attn.g_proj", "self_attn.gate_proj", true}};
  return {.names = names, .read = read_lfm3};
}

}  // namespace peftrun::families
