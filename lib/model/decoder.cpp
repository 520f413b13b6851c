#include "model/decoder.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>

#include <cmath>

#include "ops/autograd.hpp"

namespace peftrun {
namespace {

// longrope's factors follow each example's own length, so what it is packed with changes nothing.
Tensor frequencies_of(const Rope& rope, const std::vector<int32_t>& boundaries,
                      const std::vector<int64_t>& positions, at::Device device) {
  Tensor frequencies = upload(rope.frequencies, device);
  if (rope.long_frequencies.empty()) return frequencies;
  std::vector<uint8_t> is_long;
  for (size_t i = 1; i < boundaries.size(); ++i)
    is_long.resize(boundaries[i], positions[boundaries[i] - 1] >= rope.short_length ? 1 : 0);
  return upload(rope.long_frequencies, device).where(upload(is_long, device).unsqueeze(1) != 0, frequencies);
}

}  // namespace

Decoder::Decoder(const ModelSpec& spec, const Compute& compute, const AdapterLookup& adapters)
    : spec_(spec), compute_(compute) {
  const auto bias_of = [](const Module& module) { return module.has_bias ? module.bias() : ""; };
  const auto norms = [&](const Modules& modules) {
    Norms layers;
    for (const Module& module : modules) {
      const Attachment attached = adapters(module);
      layers.push_back({module.weight(), bias_of(module), spec.norm_epsilon, module.gain_offset,
                        attached.gain, attached.bias});
    }
    return layers;
  };
  const auto linears = [&](const Modules& modules) {
    Linears layers;
    for (const Module& module : modules) {
      const Attachment attached = adapters(module);
      layers.push_back({module.weight(), bias_of(module), attached.linear, attached.bias});
    }
    return layers;
  };

  for (int64_t layer = 0; layer < spec.layers; ++layer) {
    const BlockModules modules = BlockModules::of(spec, layer);
    blocks_.push_back({.attention_norm = norms({modules.attention_norm}).front(),
                       .qkv = linears(modules.qkv),
                       .qk_norms = norms(modules.qk_norms),
                       .attention_out = linears(modules.attention_out),
                       .attention_out_norm = norms(modules.attention_out_norm),
                       .mlp_norm = norms({modules.mlp_norm}).front(),
                       .router = linears(modules.router),
                       .mlp_out_norm = norms(modules.mlp_out_norm)});
    for (const MlpModules& mlp : modules.mlps)
      blocks_.back().mlps.push_back({linears(mlp.in), linears(mlp.out)});
  }
  final_norm_ = norms({Module::final_norm(spec)}).front();
}

BatchContext Decoder::context(const std::vector<int32_t>& boundaries, const std::vector<int64_t>& positions,
                              Tensor token_keys) const {
  BatchContext batch{.sequences = Sequences::from_boundaries(boundaries, compute_.device),
                     .positions = upload(positions, compute_.device),
                     .token_keys = std::move(token_keys)};
  for (const Rope& rope : spec_.ropes) {
    batch.rotary.push_back(RotaryTable::at_positions(
        batch.positions, frequencies_of(rope, boundaries, positions, compute_.device), rope.amplitude));
  }
  return batch;
}

Tensor Decoder::enter(const Tensor& embedded, const BatchContext& batch, const WeightSource& weights) const {
  if (const std::optional<Module> table = Module::positions(spec_))
    return embedded +
           weights.weight(table->weight()).dense(compute_).index_select(0, batch.to_tokens(batch.positions));
  if (!spec_.family->scaled_embedding) return embedded;
  // Rounded to the compute type first, as in transformers.
  return embedded * embedded.new_full({1}, std::sqrt(static_cast<double>(spec_.hidden)));
}

Tensor Decoder::attend(int layer, const Tensor& x, const BatchContext& batch,
                       const WeightSource& weights) const {
  const Block& block = blocks_[layer];
  const auto [heads, kv_heads, head_size] = spec_.attention;
  const int64_t tokens = x.size(0);
  Tensor qkv = linear(x, block.qkv, batch.token_keys, weights, compute_);
  if (spec_.family->qkv_by_head)
    qkv = qkv.view({tokens, heads, 3, head_size}).transpose(1, 2).reshape({tokens, -1});
  if (!block.qk_norms.empty()) {
    Tensors parts = qkv.split_with_sizes({heads * head_size, kv_heads * head_size, kv_heads * head_size}, 1);
    for (size_t i = 0; i < block.qk_norms.size(); ++i)
      parts[i] = norm(parts[i].reshape({-1, head_size}), {}, block.qk_norms[i], weights, compute_)
                     .normed.view({tokens, -1});
    qkv = at::cat(parts, 1);
  }
  const BlockSpec& spec = spec_.blocks[layer];
  const RotaryTable rotary = batch.rotary.empty() ? RotaryTable() : batch.rotary[spec.rope];
  const Tensor attended = batch.cached_attention
                              ? batch.cached_attention(layer, qkv, rotary)
                              : attention(batch.to_places(qkv), spec_.attention, spec.attention,
                                          batch.sequences, rotary, compute_);
  return linear(batch.to_tokens(attended), block.attention_out, batch.token_keys, weights, compute_);
}

Tensor Decoder::feed_forward(int layer, const Tensor& x, const BatchContext& batch,
                             const WeightSource& weights) const {
  const Block& block = blocks_[layer];
  // A norm or a mix of experts after it would need the last product's values on the way back.
  const bool ends_block = block.router.empty() && block.mlp_out_norm.empty() && layer + 1 < spec_.layers;
  const LinearOutput output = batch.recomputing && ends_block ? LinearOutput::kUnread : LinearOutput::kRead;
  const RunExpert run_mlp = [&](int64_t index, const Tensor& rows, const Tensor& token_keys) {
    const Mlp& mlp = block.mlps[index];
    const Tensor inner = activate(linear(rows, mlp.in, token_keys, weights, compute_), spec_.activation,
                                  spec_.family->gated_mlp, compute_);
    return linear(inner, mlp.out, token_keys, weights, compute_, output);
  };
  if (block.router.empty()) return run_mlp(0, x, batch.token_keys);
  const Tensor logits = linear(x, block.router, batch.token_keys, weights, compute_);
  return mix_experts(x, logits, batch.token_keys, spec_.experts, run_mlp, batch.balance.get(), compute_);
}

Tensor Decoder::block_forward(int layer, const Tensor& hidden, const BatchContext& batch,
                              const WeightSource& weights) const {
  const Block& block = blocks_.at(layer);
  const auto through = [&](const Norms& norms, const Tensor& x) {
    return norms.empty() ? x : norm(x, {}, norms.front(), weights, compute_).normed;
  };

  const Normalized first =
      norm(layer == 0 ? enter(hidden, batch, weights) : hidden, {}, block.attention_norm, weights, compute_);
  const Tensor attended = through(block.attention_out_norm, attend(layer, first.normed, batch, weights));
  const Normalized second =
      norm(first.sum, spec_.parallel_residual ? Tensor() : attended, block.mlp_norm, weights, compute_);
  Tensor update = through(block.mlp_out_norm, feed_forward(layer, second.normed, batch, weights));
  if (spec_.parallel_residual) update = update + attended;
  if (layer + 1 < spec_.layers) return update + second.sum;
  return norm(update, second.sum, final_norm_, weights, compute_).normed;
}

}  // namespace peftrun
