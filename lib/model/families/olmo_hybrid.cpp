#include "model/families/common/delta_nets.hpp"
#include "model/families/common/olmo.hpp"

namespace peftrun::families {
namespace {

DeltaNetConfig read_olmo_delta_net(const Transformer& model, const JsonFields& config) {
  const int64_t heads = model.attention.shape.heads;
  const int64_t key_heads = config.count("linear_num_key_heads").value_or(heads);
  const int64_t key_size = config.count("linear_key_head_dim")
                               .value_or(std::max<int64_t>(1, 3 * model.spec.hidden / (4 * key_heads)));
  DeltaNetConfig net = read_delta_net(config, model.spec.hidden, {heads, heads, key_size, 2 * key_size});
  net.doubles_beta = model.read_flag("linear_allow_neg_eigval", true);
  net.norm_epsilon = 1e-5F;
  net.has_separate_layers = true;
  return net;
}

// A null rope_theta means no rotation.
bool olmo_hybrid_rotates(const JsonFields& config) {
  const std::optional<JsonFields> rope =
      config.object(config.is_active("rope_scaling") ? "rope_scaling" : "rope_parameters");
  const JsonFields& settings = rope && rope->has_key("rope_theta") ? *rope : config;
  return settings.has("rope_theta") || !settings.has_key("rope_theta");
}

ModelSpec read_olmo_hybrid(const Family& family, const JsonFields& config) {
  Transformer model = read_olmo(family, config, {.max_positions = 65536});
  require_silu(model, config);
  model.local_mixer = make_half<GatedDeltaNet>(read_olmo_delta_net(model, config));
  model.set_full_attention_period(std::min<int64_t>(4, model.spec.layers));
  model.read_layer_types("linear_attention");
  const bool rotates = olmo_hybrid_rotates(config);
  return model.build([&](int64_t layer, LayerConfig& own) {
    if (model.is_sliding[layer]) own.layout = {};  // As Llama's.
    if (!rotates) own.attention.rope.reset();
  });
}

}  // namespace

Family olmo_hybrid() {
  return {.names = {.respellings = {{"input_layernorm", "attention_layer_norm", true},
                                    {"post_attention_layernorm", "feedforward_layer_norm", true}}},
          .read = read_olmo_hybrid};
}

}  // namespace peftrun::families
