#include "export/mamba_models.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/full.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "model/ffn/routed_experts.hpp"
#include "model/ffn/scaled_gate_mlp.hpp"
#include "model/mixers/mamba2.hpp"
#include "model/mixers/parallel_mixers.hpp"

namespace peftrun::gguf {
namespace {

// The block's mixer of this type, also among several. Null if it has none.
template <typename Kind>
const Kind* mixer_of_kind(const Block& block) {
  if (const auto* const several = dynamic_cast<const ParallelMixers*>(block.mixer())) {
    for (const ParallelMixers::Branch& branch : several->branches()) {
      if (const auto* const found = dynamic_cast<const Kind*>(branch.mixer.get())) return found;
    }
  }
  return dynamic_cast<const Kind*>(block.mixer());
}

void describe_mamba(Hyperparameters& model, const Mamba2Config& mamba) {
  const SsdShape& shape = mamba.shape;
  model.require(mamba.least_step == 0 && std::isinf(mamba.most_step), "a time_step_limit");
  model.require(mamba.has_conv_bias, "a convolution without a bias");
  model.require(mamba.norm != Mamba2Config::Norm::kBeforeGate, "mamba_norm_before_gate");
  model.require(shape.x_width() % shape.state_size == 0, "a state size that does not divide Mamba-2's width");
  model.require(!model.architecture->has(kMultipliers) || shape.x_width() == 2 * mamba.hidden,
                "a mamba_expand other than 2");
  model.set_count("ssm.conv_kernel", mamba.conv_width);
  model.set_count("ssm.inner_size", shape.x_width());
  model.set_count("ssm.state_size", shape.state_size);
  model.set_count("ssm.time_step_rank", shape.heads);
  model.set_count("ssm.group_count", shape.groups);
}

void describe_attention_beside_mamba(Hyperparameters& model, const AttentionConfig& attention) {
  model.attention = attention.shape;
  model.set_count("attention.head_count", attention.shape.heads);
  model.set_count("attention.key_length", attention.shape.head_size);
  model.set_count("attention.value_length", attention.shape.head_size);
  if (!model.architecture->has(kMultipliers)) return;
  model.set_real("attention.scale", attention.rule.scale);
  model.set("rope.scaling.finetuned", attention.rope.has_value());  // It stands for whether there is RoPE.
}

void describe_experts_beside_mamba(Hyperparameters& model, const ExpertsConfig& experts) {
  const RoutingRule& rule = experts.routing;
  model.set_count("expert_count", experts.count);
  model.set_count("expert_used_count", rule.top_k);
  model.set_count("expert_feed_forward_length", experts.expert.width);
  model.set_count("expert_shared_feed_forward_length", experts.shared.value().width);
  if (!rule.is_sigmoid) return;
  model.set_count("expert_shared_count", 1);
  model.set_count("expert_group_count", rule.groups);
  model.set_count("expert_group_used_count", rule.chosen_groups);
  model.set("expert_weights_norm", rule.normalizes);
  model.set_real("expert_weights_scale", rule.scale);
  if (experts.latent) model.set_count("moe_latent_size", experts.expert.hidden);
}

// Returns the width of its MLP or of an expert, or 0 if it has neither.
int64_t describe_ffn_beside_mamba(Hyperparameters& model, const ModelSpec& spec, const FeedForward* ffn) {
  if (ffn == nullptr) return 0;
  const auto* const routed = dynamic_cast<const RoutedFeedForward*>(ffn);
  const auto* const scaled = dynamic_cast<const ScaledGateMlp*>(ffn);
  model.require(spec.experts == 0 || routed != nullptr, "both MLP blocks and blocks of experts");
  if (routed != nullptr) describe_experts_beside_mamba(model, routed->experts().config());
  const MlpConfig& mlp = routed != nullptr   ? routed->experts().config().expert
                         : scaled != nullptr ? scaled->config()
                                             : dynamic_cast<const Mlp&>(*ffn).config();
  model.require(mlp.activation == model.architecture->activation,
                "another activation than the family's usual one");
  return mlp.width;
}

// By the end of a module's path.
constexpr auto kMambaNames = std::to_array<std::pair<std::string_view, std::string_view>>({
    {".in_proj", "ssm_in"},
    {".conv1d.bias", "ssm_conv1d.bias"},
    {".A_log", "ssm_a"},
    {".D", "ssm_d"},
    {".mamba.norm", "ssm_norm"},
    {".mixer.norm", "ssm_norm"},
    {".out_proj", "ssm_out"},
    {".norm", "attn_norm"},
    {".pre_ff_layernorm", "ffn_norm"},
    {".fc1_latent_proj", "ffn_latent_down"},
    {".fc2_latent_proj", "ffn_latent_up"},
    {".shared_experts.up_proj", "ffn_up_shexp"},
    {".shared_experts.down_proj", "ffn_down_shexp"},
    {".e_score_correction_bias", "exp_probs_b.bias"},
});

std::vector<Destination> granite_shared_mlp(const Module& module, const std::string& ending) {
  if (module.path.ends_with(".output_linear")) return {{"ffn_down" + ending, {module}}};
  const std::vector<Tensor> halves = at::arange(module.out, at::kLong).chunk(2);
  return {{"ffn_gate" + ending, {module}, halves[0]}, {"ffn_up" + ending, {module}, halves[1]}};
}

Tensor constant_rows(int64_t count, double factor) { return at::full({count}, factor, at::kFloat); }

}  // namespace

void describe_mamba_model(Hyperparameters& model, const ModelSpec& spec, const JsonFields& config) {
  std::vector<int32_t> kv_heads;
  std::vector<int32_t> widths;
  bool has_mamba = false;
  bool rotates = false;
  for (const auto& block : spec.blocks) {
    if (const auto* const mamba = mixer_of_kind<Mamba2>(*block)) {
      describe_mamba(model, mamba->config());
      has_mamba = true;
    }
    const auto* const attention = mixer_of_kind<Attention>(*block);
    if (attention != nullptr) {
      describe_attention_beside_mamba(model, attention->config());
      rotates = attention->config().rope.has_value();
    }
    kv_heads.push_back(attention != nullptr ? static_cast<int32_t>(attention->config().shape.kv_heads) : 0);
    widths.push_back(static_cast<int32_t>(describe_ffn_beside_mamba(model, spec, block->ffn())));
    for (const Module& module : block->modules()) model.require(!module.has_bias, "a bias in " + module.path);
  }
  model.require(has_mamba && model.attention.heads > 0, "a model without both Mamba-2 and attention");
  model.set("attention.head_count_kv", kv_heads);
  model.set("feed_forward_length", widths);
  if (rotates) describe_rope(model, spec, config);
}

std::vector<Destination> mamba_destinations(const Module& module, const ModelSpec& spec) {
  if (module.path.find(".shared_mlp.") != std::string::npos)
    return granite_shared_mlp(module, spec.experts > 0 ? "_shexp" : "");
  const auto* const found = std::ranges::find_if(
      kMambaNames, [&](const auto& entry) { return module.path.ends_with(entry.first); });
  if (found == kMambaNames.end()) return {};
  Destination to{std::string(found->second), {module}};
  to.is_whole_name = to.name == "ffn_norm";
  if (to.name == "ssm_a" || to.name == "ssm_d") to.file_shape = {module.shape.front(), 1};
  if (to.name == "ssm_norm") {
    const int64_t groups = mixer_of_kind<Mamba2>(spec.block(module.layer))->config().shape.groups;
    to.file_shape = {groups, module.out / groups};
  }
  return {to};
}

// All its blocks are alike.
void fold_falcon_multipliers(std::vector<Destination>& all, const ModelSpec& spec) {
  const Block& block = spec.block(0);
  const auto* const mixers = dynamic_cast<const ParallelMixers*>(block.mixer());
  if (mixers == nullptr) return;
  const ParallelMixers::Branch& ssm = mixers->branches().front();
  const ParallelMixers::Branch& attention = mixers->branches().back();
  const Mamba2Config& mamba = mixer_of_kind<Mamba2>(block)->config();
  const AttentionConfig& heads = mixer_of_kind<Attention>(block)->config();
  const std::array widths{mamba.shape.x_width(), mamba.shape.x_width(), mamba.shape.b_width(),
                          mamba.shape.b_width(), mamba.shape.heads};
  std::vector<Tensor> sections;
  sections.reserve(widths.size());
  for (size_t i = 0; i < widths.size(); ++i)
    sections.push_back(constant_rows(widths.at(i), mamba.multipliers.at(i) * ssm.input_scale));

  const std::map<std::string, double> factors{
      {"token_embd", spec.embedding_scale},
      {"attn_q", attention.input_scale},
      {"attn_k", attention.input_scale * heads.rule.scale * std::sqrt(heads.shape.head_size)},
      {"attn_v", attention.input_scale},
      {"attn_output", attention.output_scale},
      {"ssm_out", ssm.output_scale},
      {"ffn_gate", dynamic_cast<const ScaledGateMlp&>(*block.ffn()).gate_scale()},
      {"ffn_down", block.branch_scale()},
      {"output_norm", spec.logit_scale / (spec.tied_head ? spec.embedding_scale : 1)}};
  for (Destination& to : all) {
    const std::string name = to.name.substr(to.name.rfind('.') + 1);
    if (factors.contains(name)) to.row_factors = constant_rows(1, factors.at(name));
    if (name == "ssm_in") to.row_factors = at::cat(sections);
  }
}

}  // namespace peftrun::gguf
