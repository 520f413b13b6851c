#include "export/tensor_map.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>

#include <algorithm>
#include <array>
#include <map>

#include "core/strings.hpp"
#include "core/units.hpp"
#include "export/latent_attention.hpp"
#include "export/lfm_metadata.hpp"
#include "export/mamba_models.hpp"

namespace peftrun::gguf {
namespace {

// By the end of a module's path. A name that starts with "/" lies outside the blocks.
constexpr auto kBlockNames = std::to_array<std::pair<std::string_view, std::string_view>>({
    {".input_layernorm", "attn_norm"},
    {".operator_norm", "attn_norm"},
    {".ffn_norm", "ffn_norm"},
    {".ln_1", "attn_norm"},
    {".post_self_attn_layernorm", "post_attention_norm"},
    {".post_attention_layernorm", "ffn_norm"},
    {".pre_feedforward_layernorm", "ffn_norm"},
    {".pre_mlp_layernorm", "ffn_norm"},
    {".ln_2", "ffn_norm"},
    {".post_feedforward_layernorm", "post_ffw_norm"},
    {".post_mlp_layernorm", "post_ffw_norm"},
    {".pre_feedforward_layernorm_2", "pre_ffw_norm_2"},
    {".post_feedforward_layernorm_1", "post_ffw_norm_1"},
    {".post_feedforward_layernorm_2", "post_ffw_norm_2"},
    {".per_layer_model_projection", "/per_layer_model_proj"},
    {".per_layer_projection_norm", "/per_layer_proj_norm"},
    {".per_layer_input_gate", "inp_gate"},
    {".per_layer_projection", "proj"},
    {".post_per_layer_input_norm", "post_norm"},
    {".layer_scalar", "layer_output_scale.weight"},
    {".q_proj", "attn_q"},
    {".k_proj", "attn_k"},
    {".v_proj", "attn_v"},
    {".q_a_proj", "attn_q_a"},
    {".q_a_layernorm", "attn_q_a_norm"},
    {".q_b_proj", "attn_q_b"},
    {".kv_a_proj_with_mqa", "attn_kv_a_mqa"},
    {".kv_a_layernorm", "attn_kv_a_norm"},
    {".qkv_proj", "attn_qkv"},
    {".c_attn", "attn_qkv"},
    {".query_key_value", "attn_qkv"},
    {".o_proj", "attn_output"},
    {".attn.c_proj", "attn_output"},
    {".attention.dense", "attn_output"},
    {".self_attn.dense", "attn_output"},
    {".self_attn.gate_proj", "attn_gate"},
    {".query_layernorm", "attn_q_norm"},
    {".key_layernorm", "attn_k_norm"},
    {".q_norm", "attn_q_norm"},
    {".k_norm", "attn_k_norm"},
    {".q_layernorm", "attn_q_norm"},
    {".k_layernorm", "attn_k_norm"},
    {".self_attn.out_proj", "attn_output"},
    {".conv.in_proj", "shortconv.in_proj"},
    {".conv.conv.weight", "shortconv.conv.weight"},
    {".conv.out_proj", "shortconv.out_proj"},
    {".sinks", "attn_sinks.weight"},
    {".in_proj_qkv", "attn_qkv"},
    {".in_proj_qkvz", "attn_qkv"},
    {".in_proj_z", "attn_gate"},
    {".in_proj_b", "ssm_beta"},
    {".in_proj_a", "ssm_alpha"},
    {".in_proj_ba", "ssm_ba"},
    {".conv1d.weight", "ssm_conv1d.weight"},
    {".A_log", "ssm_a"},
    {".dt_bias", "ssm_dt.bias"},
    {".linear_attn.norm", "ssm_norm"},
    {".linear_attn.out_proj", "ssm_out"},
    {".shared_expert.gate_proj", "ffn_gate_shexp"},
    {".shared_expert.up_proj", "ffn_up_shexp"},
    {".shared_expert.down_proj", "ffn_down_shexp"},
    {".shared_experts.gate_proj", "ffn_gate_shexp"},
    {".shared_experts.up_proj", "ffn_up_shexp"},
    {".shared_experts.down_proj", "ffn_down_shexp"},
    {".e_score_correction_bias", "exp_probs_b.bias"},
    {".expert_bias", "exp_probs_b.bias"},
    {".shared_expert_gate", "ffn_gate_inp_shexp"},
    {".gate", "ffn_gate_inp"},
    {".router", "ffn_gate_inp"},
    {".router.proj", "ffn_gate_inp"},
    {".router.scale", "ffn_gate_inp.scale"},
    {".router.per_expert_scale", "ffn_down_exps.scale"},
    {".gate_proj", "ffn_gate"},
    {".w1", "ffn_gate"},
    {".up_proj", "ffn_up"},
    {".gate_up_proj", "ffn_up"},
    {".w3", "ffn_up"},
    {".fc1", "ffn_up"},
    {".c_fc", "ffn_up"},
    {".dense_h_to_4h", "ffn_up"},
    {".down_proj", "ffn_down"},
    {".w2", "ffn_down"},
    {".fc2", "ffn_down"},
    {".mlp.c_proj", "ffn_down"},
    {".dense_4h_to_h", "ffn_down"},
});

std::string name_in_block(const Module& module, const Architecture& architecture) {
  if (architecture.has(kPostAttentionNorm) && module.path.ends_with(".post_attention_layernorm"))
    return "post_attention_norm";
  const auto* const found = std::ranges::find_if(
      kBlockNames, [&](const auto& entry) { return module.path.ends_with(entry.first); });
  ensure(found != kBlockNames.end(), "each module of an exported family has a name in GGUF");
  return std::string(found->second) + (module.part == Module::Part::kExpert ? "_exps" : "");
}

Tensor indices(int64_t count) { return at::arange(count, at::kLong); }

// Reads [outer][a][b][inner] as [outer][b][a][inner].
Tensor swapped_order(int64_t outer, int64_t a, int64_t b, int64_t inner) {
  return indices(outer * a * b * inner).view({outer, a, b, inner}).transpose(1, 2).flatten();
}

// The checkpoint has a delta net's value heads grouped by their key head.
void tile_value_heads(Destination& to, const DeltaNetConfig& net) {
  const auto tiled = [&](int64_t head_size) {
    return swapped_order(1, net.key_heads, net.value_heads / net.key_heads, head_size);
  };
  const int64_t queries_and_keys = 2 * net.key_heads * net.key_size;
  if (is_one_of(to.name, {"attn_qkv", "ssm_conv1d.weight"}))
    to.rows = at::cat({indices(queries_and_keys), tiled(net.value_size) + queries_and_keys});
  if (is_one_of(to.name, {"ssm_alpha", "ssm_beta", "ssm_a", "ssm_dt.bias"})) to.rows = tiled(1);
  if (to.name == "attn_gate") to.rows = tiled(net.value_size);
  if (to.name == "ssm_out") to.columns = tiled(net.value_size);
}

// Qwen3-Next's rows are [key head][q, k, v, z], and llama.cpp has z apart.
std::vector<Destination> split_qkvz(const Module& module, const DeltaNetConfig& net) {
  const int64_t values = net.value_heads / net.key_heads * net.value_size;
  const std::vector<Tensor> parts = indices(module.out)
                                        .view({net.key_heads, -1})
                                        .split_with_sizes({net.key_size, net.key_size, values, values}, 1);
  return {{"attn_qkv", {module}, at::cat({parts[0].flatten(), parts[1].flatten(), parts[2].flatten()})},
          {"attn_gate", {module}, parts[3].flatten()}};
}

// With their names within the block.
std::vector<Destination> block_destinations(const Module& module, const Hyperparameters& model) {
  if (module.path.ends_with(".kv_b_proj")) return split_latent_expansion(module, *model.latent);
  const Architecture& architecture = *model.architecture;
  Destination to{name_in_block(module, architecture), {module}};
  const int64_t head_size = model.attention.head_size;
  if (module.path.ends_with(".in_proj_qkvz")) return split_qkvz(module, *model.delta_net);
  if (to.is_stacked() && module.path.ends_with(".gate_up_proj")) {  // gpt-oss interleaves the two.
    const Tensor pairs = indices(module.out).view({-1, 2});
    return {{"ffn_gate_exps", {module}, pairs.select(1, 0)}, {"ffn_up_exps", {module}, pairs.select(1, 1)}};
  }
  if (architecture.has(kPermutesRope) && is_one_of(to.name, {"attn_q", "attn_k"}))
    to.rows = swapped_order(module.out / head_size, 2, head_size / 2, 1);
  if (module.path.ends_with(".query_key_value"))
    to.rows = swapped_order(1, model.attention.heads, 3, head_size);
  if (architecture.has(kTiledValueHeads) && model.delta_net) tile_value_heads(to, *model.delta_net);
  return {to};
}

}  // namespace

std::vector<int64_t> Destination::shape_in_file(std::vector<int64_t> shape) const {
  if (!file_shape.empty()) return file_shape;
  if (shape.size() == 3) shape = {shape[0], shape[1] * shape[2]};  // A convolution's [channels, 1, width].
  if (is_stacked()) shape.insert(shape.begin(), std::ssize(modules));
  return shape;
}

std::vector<Destination> destinations_of(const ModelSpec& spec, const Hyperparameters& model) {
  std::vector<Destination> all{{"token_embd", {Module::embedding(spec)}}};
  if (const std::optional<Module> positions = Module::positions(spec))
    all.push_back({"position_embd", {*positions}});
  if (const std::optional<Module> table = Module::layer_embedding(spec))
    all.push_back({"per_layer_token_embd", {*table}});
  for (const auto& block : spec.blocks) {
    std::map<std::string, size_t> places;
    for (const Module& module : block->modules()) {
      std::vector<Destination> own;
      if (model.architecture->has(kMamba)) own = mamba_destinations(module, spec);
      if (own.empty()) own = block_destinations(module, model);
      for (Destination& to : own) {
        to.name =
            to.name.starts_with('/') ? to.name.substr(1) : fmt::format("blk.{}.{}", module.layer, to.name);
        const auto [place, is_new] = places.try_emplace(to.name, all.size());
        ensure(is_new || to.is_stacked(), "only experts share a name in GGUF");
        if (is_new) {
          all.push_back(std::move(to));
        } else {
          all[place->second].modules.push_back(module);
        }
      }
    }
  }
  all.push_back(
      {is_lfm2(*model.architecture) ? "token_embd_norm" : "output_norm", {Module::final_norm(spec)}});
  all.push_back({"output", {Module::head(spec)}});
  fold_falcon_multipliers(all, spec);
  return all;
}

LazyTensor rearranged(const LazyTensor& tensor, const Tensor& rows, const Tensor& columns) {
  LazyTensor result{tensor.origin, tensor.shape, at::kFloat};
  if (rows.defined()) result.shape[0] = rows.numel();
  result.read_rows = [=](int64_t first, int64_t count) {
    Tensor values;
    if (rows.defined()) {
      // The run that covers them. It ends on an even row, since a transposed source is held in memory until
      // its last row has been read.
      const Tensor wanted = rows.narrow(0, first, count);
      const auto begin = wanted.min().item<int64_t>();
      const int64_t end = std::min(round_up(wanted.max().item<int64_t>() + 1, 2), tensor.rows());
      values = tensor.read_rows(begin, end - begin).index_select(0, wanted - begin);
    } else {
      values = tensor.read_rows(first, count);
    }
    return (columns.defined() ? values.index_select(1, columns) : values).to(at::kFloat);
  };
  return result;
}

LazyTensor with_row_factors(LazyTensor tensor, const Tensor& factors) {
  if (!factors.defined()) return tensor;
  tensor.read_rows = [read = tensor.read_rows, by_row = factors.expand({tensor.rows()})](int64_t first,
                                                                                         int64_t count) {
    const Tensor rows = read(first, count);
    return (rows.reshape({count, -1}) * by_row.narrow(0, first, count).unsqueeze(1)).reshape(rows.sizes());
  };
  return tensor;
}

}  // namespace peftrun::gguf
