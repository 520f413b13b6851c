#include "export/hyperparameters.hpp"

#include <algorithm>
#include <cmath>

#include "export/latent_attention.hpp"
#include "export/lfm_metadata.hpp"
#include "export/mamba_models.hpp"
#include "model/ffn/mlp_with_experts.hpp"
#include "model/mixers/short_convolution.hpp"

namespace peftrun::gguf {
namespace {

// Null for any other mixer.
const AttentionConfig* attention_in(const Block& block) {
  const auto* const attention = dynamic_cast<const Attention*>(block.mixer());
  return attention != nullptr ? &attention->config() : nullptr;
}

int64_t window_in(const Block& block) {
  return attention_in(block) != nullptr ? attention_in(block)->rule.window : 0;
}

// The n for which all blocks but each n-th are `local`, if there is one.
std::optional<int64_t> period_of(const ModelSpec& spec, const std::function<bool(const Block&)>& is_local) {
  int64_t period = 1;
  while (period <= spec.layers && is_local(spec.block(period - 1))) ++period;
  for (int64_t layer = 0; layer < spec.layers; ++layer) {
    if (is_local(spec.block(layer)) != ((layer + 1) % period != 0)) return std::nullopt;
  }
  return period;
}

void describe_window(Hyperparameters& model, const ModelSpec& spec) {
  const Architecture& architecture = *model.architecture;
  int64_t window = 0;
  for (const auto& block : spec.blocks) window = std::max(window, window_in(*block));
  model.require(window > 0 || !architecture.has(kNeedsWindow), "a model without a sliding_window");
  if (window == 0) return;
  if (architecture.window_period == 0) {
    // Within the window, attention without one is the same.
    if (window >= spec.max_positions) return;
    constexpr int64_t kShortestContext = 1024;
    model.require(window >= kShortestContext, fmt::format("a sliding_window of {}", window));
    model.set_count("context_length", window);
    model.warnings.push_back(
        fmt::format("llama.cpp's {} has no sliding window, so the file's context length is the window's {} "
                    "tokens, not {}",
                    architecture.name, window, spec.max_positions));
    return;
  }
  model.set_count("attention.sliding_window", window);
  if (architecture.has(kUnevenBlocks)) return;
  const auto period = period_of(spec, [](const Block& block) { return window_in(block) > 0; });
  model.require(period.has_value(), "layer_types that do not repeat with full attention last");
  if (*period != architecture.window_period) model.set_count("attention.sliding_window_pattern", *period);
}

void describe_attention(Hyperparameters& model, const ModelSpec& spec, int64_t layer) {
  const Architecture& architecture = *model.architecture;
  const AttentionConfig& attention = *attention_in(spec.block(layer));
  const AttentionShape& shape = model.attention = attention.shape;
  model.set_count("attention.head_count", shape.heads);
  model.set_count("attention.head_count_kv", shape.kv_heads);
  const std::string kind = architecture.has(kUnevenBlocks) && attention.rule.window > 0 ? "_swa" : "";
  model.set_count("attention.key_length" + kind, shape.head_size);
  model.set_count("attention.value_length" + kind, shape.head_size);
  model.require(!architecture.has(kSquareAttention) || shape.heads * shape.head_size == spec.hidden,
                "a head_dim other than hidden_size / num_attention_heads");

  const int64_t scaled_by =
      spec.layers == architecture.layers_of_27b ? spec.hidden / shape.heads : shape.head_size;
  if (architecture.has(kMultipliers)) {
    model.set_real("attention.scale", attention.rule.scale);
  } else if (!architecture.has(kUnevenBlocks)) {
    model.require(std::abs(attention.rule.scale * std::sqrt(scaled_by) - 1) < 1e-6,
                  fmt::format("an attention scale other than 1 / sqrt({}), as from query_pre_attn_scalar or "
                              "scale_attn_by_inverse_layer_idx",
                              scaled_by));
  }
  if (architecture.has(kSoftCaps)) {
    model.require(attention.rule.cap > 0 && spec.logit_cap > 0,
                  "a model without attn_logit_softcapping or final_logit_softcapping");
    model.set_real("attn_logit_softcapping", attention.rule.cap);
  }
  const bool rotates = architecture.has(kRopeInWindows)    ? attention.rule.window > 0
                       : architecture.has(kNoRopeInFourth) ? (layer + 1) % 4 != 0
                                                           : !spec.ropes.empty();
  model.require(attention.rope.has_value() == rotates, "no_rope_layers other than every fourth");
  if (attention.query_growth && attention.rope) {
    model.set_real("attention.temperature_scale", attention.query_growth->beta);
    model.set_real("rope.scaling_beta", attention.query_growth->beta);  // Ollama's name for it.
    model.set_count("rope.scaling.original_context_length", attention.query_growth->period);
  }
}

void describe_delta_net(Hyperparameters& model, const ModelSpec& spec, const DeltaNetConfig& net) {
  const auto period = period_of(spec, [](const Block& block) { return attention_in(block) == nullptr; });
  model.require(period && *period <= spec.layers, "layer_types that do not repeat with full attention last");
  model.require(net.key_size == net.value_size, "a linear_key_head_dim other than linear_value_head_dim");
  model.delta_net = net;
  model.set_count("full_attention_interval", *period);
  model.set_count("ssm.conv_kernel", net.conv_width);
  model.set_count("ssm.state_size", net.key_size);
  model.set_count("ssm.group_count", net.key_heads);
  model.set_count("ssm.time_step_rank", net.value_heads);
  model.set_count("ssm.inner_size", net.value_heads * net.value_size);
}

void describe_mlp(Hyperparameters& model, const MlpConfig& mlp) {
  // ggml has GELU only in its form with tanh, which is within 5e-4 of the exact one.
  const Activation activation = mlp.activation == Activation::kGelu ? Activation::kGeluTanh : mlp.activation;
  model.require(activation == model.architecture->activation,
                "another activation than the family's usual one");
  model.set_count("feed_forward_length", mlp.width);
}

void describe_experts(Hyperparameters& model, const ExpertsConfig& experts) {
  describe_mlp(model, experts.expert);
  model.require(!experts.clamp || (experts.clamp->alpha == 1.702F && experts.clamp->limit == 7),
                "a swiglu_alpha other than 1.702 or a swiglu_limit other than 7");
  model.set_count("expert_count", experts.count);
  model.set_count("expert_used_count", experts.routing.top_k);
  model.set_count("expert_feed_forward_length", experts.expert.width);
  if (experts.shared) model.set_count("expert_shared_feed_forward_length", experts.shared->width);
}

// Null in a block that has only experts.
const MlpConfig* mlp_in(const Block& block) {
  if (const auto* const both = dynamic_cast<const MlpWithExperts*>(block.ffn())) return &both->mlp_config();
  const auto* const mlp = dynamic_cast<const Mlp*>(block.ffn());
  return mlp != nullptr ? &mlp->config() : nullptr;
}

const ExpertsConfig* experts_in(const Block& block) {
  const auto* const ffn = dynamic_cast<const RoutedFeedForward*>(block.ffn());
  return ffn != nullptr ? &ffn->experts().config() : nullptr;
}

// After the experts, since feed_forward_length is their width only in a model without an MLP.
void describe_feed_forwards(Hyperparameters& model, const ModelSpec& spec) {
  std::vector<const ExpertsConfig*> experts;
  for (const auto& block : spec.blocks) {
    if (mlp_in(*block) != nullptr) describe_mlp(model, *mlp_in(*block));
    experts.push_back(experts_in(*block));
  }
  describe_routing(model, experts);
}

void describe_uneven_blocks(Hyperparameters& model, const ModelSpec& spec) {
  std::vector<bool> has_window;
  std::vector<int32_t> kv_heads;
  std::vector<int32_t> mlp_widths;
  int64_t borrowers = 0;
  for (const auto& block : spec.blocks) {
    has_window.push_back(window_in(*block) > 0);
    kv_heads.push_back(static_cast<int32_t>(attention_in(*block)->shape.kv_heads));
    mlp_widths.push_back(static_cast<int32_t>(mlp_in(*block)->width));
    borrowers += attention_in(*block)->borrowed_keys ? 1 : 0;
  }
  // llama.cpp lends from the last two blocks that have keys, without looking at their kinds.
  const int64_t lenders_end = spec.layers - borrowers;
  model.require(
      borrowers == 0 || (lenders_end >= 2 && has_window[lenders_end - 2] && !has_window[lenders_end - 1]),
      "num_kv_shared_layers that do not follow a sliding block and then a full one");
  model.require(!spec.layer_embedding || spec.layer_embedding->tokens == spec.vocabulary,
                "a vocab_size_per_layer_input other than vocab_size");
  model.set("attention.sliding_window_pattern", has_window);
  model.set("attention.head_count_kv", kv_heads);
  model.set("feed_forward_length", mlp_widths);
  model.set_count("attention.shared_kv_layers", borrowers);
  model.set_count("embedding_length_per_layer_input", spec.layer_embedding ? spec.layer_embedding->width : 0);
}

void check_biases(const Hyperparameters& model, const Block& block) {
  const Architecture& architecture = *model.architecture;
  for (const Module& module : block.modules()) {
    if (module.kind != Module::Kind::kLinear) continue;
    const bool is_qkv = module.part == Module::Part::kMixer && !module.path.ends_with(".o_proj");
    if (module.has_bias) {
      model.require(architecture.has(kAnyBiases) || (is_qkv && architecture.has(kQkvBiases)),
                    "a bias in " + module.path);
    } else {
      model.require(!architecture.has(kNeedsBiases), "a model without a bias in " + module.path);
    }
  }
}

void describe_block(Hyperparameters& model, const ModelSpec& spec, int64_t layer) {
  const Block& block = spec.block(layer);
  if (const auto* const net = dynamic_cast<const GatedDeltaNet*>(block.mixer())) {
    describe_delta_net(model, spec, net->config());
  } else if (const LatentAttentionConfig* const latent = latent_attention_in(block)) {
    describe_latent_attention(model, spec, *latent);
  } else if (dynamic_cast<const ShortConvolution*>(block.mixer()) == nullptr) {
    describe_attention(model, spec, layer);
  }
  if (experts_in(block) != nullptr) describe_experts(model, *experts_in(block));
  check_biases(model, block);
}

}  // namespace

Hyperparameters Hyperparameters::read(const ModelSpec& spec, const fs::path& config_folder,
                                      const std::string& place) {
  const Architecture& architecture = Architecture::of(spec, place);
  Hyperparameters model{place, &architecture};
  model.metadata["general.architecture"] = std::string(architecture.name);
  model.set_count("vocab_size", spec.vocabulary);
  model.set_count("context_length", spec.max_positions);
  model.set_count("embedding_length", spec.hidden);
  model.set_count("block_count", spec.layers);
  model.set_real(
      spec.norms.is_layer_norm ? "attention.layer_norm_epsilon" : "attention.layer_norm_rms_epsilon",
      spec.norms.epsilon);
  model.require(spec.tied_head || !architecture.has(kTiedHead),
                "an lm_head that is not tied to the embedding, as after an adapter that changes only one");
  if (spec.norms.is_layer_norm) model.set("use_parallel_residual", spec.block(0).has_parallel_residual());
  if (spec.logit_cap > 0) model.set_real("final_logit_softcapping", spec.logit_cap);
  if (architecture.has(kLogitScale)) model.set_real("logit_scale", spec.logit_scale);
  if (architecture.has(kMultipliers)) {
    model.set_real("logit_scale", 1 / spec.logit_scale);  // Here it divides.
    model.set_real("embedding_scale", spec.embedding_scale);
    model.set_real("residual_scale", spec.block(0).branch_scale());
  }
  if (architecture.has(kMamba)) {
    describe_mamba_model(model, spec, JsonFields::read(config_folder / "config.json"));
    return model;
  }
  for (int64_t layer = 0; layer < spec.layers; ++layer) describe_block(model, spec, layer);
  describe_feed_forwards(model, spec);
  require_fixed_settings(model, spec);
  describe_window(model, spec);
  if (is_lfm2(architecture)) describe_short_convolutions(model, spec);
  if (architecture.has(kUnevenBlocks)) describe_uneven_blocks(model, spec);
  if (!spec.ropes.empty()) {
    const JsonFields config = JsonFields::read(config_folder / "config.json");
    describe_rope(model, spec,
                  spec.family->config_section.empty() ? config : config[spec.family->config_section]);
  }
  return model;
}

void Hyperparameters::set(const std::string& key, Value value) {
  metadata[fmt::format("{}.{}", architecture->name, key)] = std::move(value);
}

void Hyperparameters::require(bool can_run, std::string_view feature) const {
  if (can_run) return;
  throw InputError(
      "{}: this {} model cannot be exported to GGUF, since llama.cpp's {} does not run {}; serve the model "
      "from "
      "`peftrun merge` with another engine",
      place, architecture->model_type, architecture->name, feature);
}

}  // namespace peftrun::gguf
