#include <map>

#include "model/families/common/deepseek_experts.hpp"
#include "model/families/common/mamba.hpp"

namespace peftrun::families {
namespace {

// A letter for each block: M for Mamba-2, * for attention, - for an MLP and E for experts.
std::string read_nemotron_pattern(const JsonFields& config) {
  const std::map<std::string, char> letters{
      {"linear_attention", 'M'}, {"mamba", 'M'}, {"full_attention", '*'},
      {"attention", '*'},        {"mlp", '-'},   {"moe", 'E'}};
  const std::string list = spelling_in(config, "layers_block_type", "layer_types");
  const std::string key = config.has(list) ? list : "hybrid_override_pattern";
  std::string pattern = config.has(list) ? "" : config.text(key).value_or("ME*-");
  for (const std::string& name : config.texts(list).value_or(std::vector<std::string>()))
    pattern += letters.contains(name) ? letters.at(name) : '?';
  config[key].expect(
      !pattern.empty() && pattern.size() <= 4096 && pattern.find_first_not_of("M*-E") == std::string::npos,
      "up to 4096 blocks, each linear_attention (M), full_attention (*), mlp (-) or moe (E)");
  return pattern;
}

Mamba2Config read_nemotron_mamba(const Transformer& model, const JsonFields& config) {
  // As in transformers, an older spelling wins.
  const auto key = [&](const char* usual, const char* older) { return config.has(older) ? older : usual; };
  check_mamba_activation(config, "mamba_hidden_act");
  const int64_t heads = read_at_most(config, "mamba_num_heads", 128, kMostMambaSize);
  const Bias bias{model.read_flag("use_bias", false), "use_bias"};
  Mamba2Config mamba{
      .path = "mixer",
      .hidden = model.spec.hidden,
      .shape = {.heads = heads,
                .groups = read_mamba_groups(config, key("n_groups", "mamba_n_groups"), 8, heads),
                .head_size = read_at_most(config, "mamba_head_dim", 64, kMostMambaSize),
                .state_size = read_at_most(config, "ssm_state_size", 128, kMostMambaSize)},
      .conv_width = read_at_most(config, key("conv_kernel", "mamba_d_conv"), 4, 4),
      .has_conv_bias = model.read_flag(key("use_conv_bias", "mamba_conv_bias"), true),
      .in_bias = bias,
      .out_bias = bias};
  read_step_limits(config, key("time_step_limit", "mamba_dt_limit"), mamba);
  return mamba;
}

void read_nemotron_experts(Transformer& model, const JsonFields& config) {
  ExpertsConfig& experts =
      read_deepseek_experts(model, config, {.count = 8, .top_k = 2, .width = 7688, .shared_experts = 0});
  model.dense_layers.clear();
  experts.path = "mixer.experts";
  experts.router = "mixer.gate";
  experts.choice_bias = "mixer.gate.e_score_correction_bias";
  experts.expert.in = {"up_proj"};
  experts.expert.bias = {};
  MlpConfig& shared = experts.shared.emplace(model.mlp);
  shared.width = config.count("moe_shared_expert_intermediate_size").value_or(7688);
  shared.in = {"mixer.shared_experts.up_proj"};
  shared.out = "mixer.shared_experts.down_proj";
  if (const std::optional<int64_t> latent = config.count("moe_latent_size")) {
    experts.latent = {model.spec.hidden, "mixer.fc1_latent_proj", "mixer.fc2_latent_proj", model.mlp.bias};
    experts.expert.hidden = *latent;
  }
}

ModelSpec read_nemotron_h(const Family& family, const JsonFields& config) {
  const std::string pattern = read_nemotron_pattern(config);
  Transformer model(family, config,
                    {.layers = std::ssize(pattern),
                     .kv_heads = 8,
                     .head_size = 128,
                     .max_positions = 4096,
                     .norm_epsilon = 1e-5,
                     .activation = "relu2",
                     .gated_mlp = false},
                    // transformers ignores num_hidden_layers.
                    {.layers = "", .norm_epsilon = "layer_norm_epsilon", .activation = "mlp_hidden_act"});
  model.layout.pre_mixer_norm = model.layout.pre_ffn_norm = "norm";
  model.attention.qkv = {"mixer.q_proj", "mixer.k_proj", "mixer.v_proj"};
  model.attention.out = "mixer.o_proj";
  model.mlp.width = config.count("intermediate_size").value_or(21504);
  model.mlp.in = {"mixer.up_proj"};
  model.mlp.out = "mixer.down_proj";
  model.mlp.bias = {model.read_flag("mlp_bias", false), "mlp_bias"};
  if (pattern.find('E') != std::string::npos) read_nemotron_experts(model, config);

  const auto mamba = make_half<Mamba2>(read_nemotron_mamba(model, config));
  return model.build([&](int64_t layer, LayerConfig& own) {
    const char letter = pattern[layer];
    own.attention.rope.reset();
    if (letter == 'M') own.mixer = mamba;
    if (letter == '-') own.ffn = make_half<Mlp>(own.mlp);
    if (letter == 'M' || letter == '*') {
      own.ffn = nullptr;
    } else {
      own.mixer = nullptr;
    }
  });
}

}  // namespace

Family nemotron_h() {
  return {.names = {.embedding = "embeddings",
                    .final_norm = "norm_f",
                    .respellings = {{"model.", "backbone.", true}},
                    .other_parts = {"mtp."}},
          .expert_targets = ExpertTargets::kByParameter,
          .stores_experts_apart = true,
          .read = read_nemotron_h};
}

}  // namespace peftrun::families
