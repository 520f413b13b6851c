#include "model/families/common/granite.hpp"
#include "model/families/common/mamba.hpp"

namespace peftrun::families {
namespace {

ModelSpec read_granitemoehybrid(const Family& family, const JsonFields& config) {
  Transformer model(family, config, {.max_positions = 2048});
  model.read_attention_bias(false);
  read_granite_multipliers(model, config);

  const auto types = model.read_layer_names(spelling_in(config, "layer_types", "layers_block_type"),
                                            {"linear_attention", "full_attention", "mamba", "attention"});
  for (int64_t layer = 0; types && layer < model.spec.layers; ++layer)
    model.is_sliding[layer] = (*types)[layer] == "linear_attention" || (*types)[layer] == "mamba";
  model.local_mixer = make_half<Mamba2>(read_bamba_mixer(model, config));

  if (config.size("num_local_experts") != 0) read_granite_experts(model);
  model.mlp.width = config.count("shared_intermediate_size").value_or(1024);
  model.mlp.in = {"shared_mlp.input_linear"};
  model.mlp.out = "shared_mlp.output_linear";
  if (model.experts) model.experts->shared = model.mlp;

  const bool rotates = config.text("position_embedding_type") == "rope";
  return model.build([&](int64_t /*layer*/, LayerConfig& own) {
    if (!rotates) own.attention.rope.reset();
  });
}

}  // namespace

Family granitemoehybrid() {
  return {.names = granite_expert_names(),
          .expert_targets = ExpertTargets::kByParameter,
          .read = read_granitemoehybrid};
}

}  // namespace peftrun::families
