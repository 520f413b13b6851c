#include "model/mixers/gated_delta_net.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/softplus.h>
#include <ATen/ops/stack.h>

#include <algorithm>
#include <ranges>
#include <utility>

#include "ops/activation.hpp"
#include "ops/recurrent/convolution.hpp"

namespace peftrun {
namespace {

// The rows of a micro-batch's sequences, which are copied only if they are not stacked so already.
Tensor stacked(const BatchContext& batch, int64_t layer, Tensor RecurrentCache::* field) {
  const auto cache = [&](int64_t i) -> const RecurrentCache& { return batch.caches[i]->recurrent[layer]; };
  const Tensor& first = cache(0).*field;
  const auto all = std::views::iota(int64_t{0}, std::ssize(batch.caches));
  const auto is_in_place = [&](int64_t i) { return cache(i).row == i && first.is_same(cache(i).*field); };
  if (first.size(0) == std::ssize(batch.caches) && std::ranges::all_of(all, is_in_place)) return first;
  Tensors rows;
  for (const int64_t i : all) rows.push_back((cache(i).*field)[cache(i).row]);
  return at::stack(rows);
}

// The last `count` rows of each sequence, after zeros where it is shorter: [sequences, count, channels].
Tensor last_rows(const Tensor& x, const Sequences& sequences, int64_t count) {
  std::vector<int64_t> rows;
  for (size_t i = 1; i < sequences.boundaries.size(); ++i) {
    for (int64_t row = sequences.boundaries[i] - count; row < sequences.boundaries[i]; ++row)
      rows.push_back(row < sequences.boundaries[i - 1] ? -1 : row);
  }
  const Tensor indices = upload(rows, x.device());
  return x.index_select(0, indices.clamp_min(0))
      .masked_fill_(indices.unsqueeze(1) < 0, 0)
      .unflatten(0, {-1, count});
}

}  // namespace

GatedDeltaNet::GatedDeltaNet(BlockParameters& parameters, const DeltaNetConfig& config)
    : config_(config),
      shape_{config.key_heads, config.value_heads, config.key_size, config.value_size},
      layer_(parameters.layer()) {
  const int64_t values = shape_.value_width();
  const int64_t qkv = shape_.qkv_width();
  in_ = config.fused_by_head
            ? parameters.linears({"linear_attn.in_proj_qkvz", "linear_attn.in_proj_ba"}, config.hidden,
                                 {qkv + values, 2 * config.value_heads}, Module::Part::kMixer)
            : parameters.linears({"linear_attn.in_proj_qkv", "linear_attn.in_proj_z", "linear_attn.in_proj_b",
                                  "linear_attn.in_proj_a"},
                                 config.hidden, {qkv, values, config.value_heads, config.value_heads},
                                 Module::Part::kMixer);
  conv_ = parameters.tensor("linear_attn.conv1d.weight", {qkv, 1, config.conv_width});
  a_log_ = parameters.tensor("linear_attn.A_log", {config.value_heads});
  dt_bias_ = parameters.tensor("linear_attn.dt_bias", {config.value_heads});
  norm_ = parameters.norm("linear_attn.norm", config.value_size, {.epsilon = parameters.norms().epsilon});
  out_ = parameters.linears({"linear_attn.out_proj"}, values, {config.hidden}, Module::Part::kMixer);
}

// Each wide tensor is let go as soon as it is used, which count_memory relies on.
Tensor GatedDeltaNet::forward(const Tensor& x, const BlockCall& call) const {
  const BatchContext& batch = call.batch;
  Projections in = project(x, call);
  const Tensor step = at::softplus(in.a.to(at::kFloat) + call.tensor(dt_bias_).flatten());
  DeltaOperands operands{.qkv = batch.to_places(std::exchange(in.qkv, {})),
                         .log_decay = batch.to_places(step * -call.tensor(a_log_).flatten().exp()),
                         .beta = batch.to_places(in.b.to(at::kFloat).sigmoid())};
  const RecurrentCache cache = advance_caches(operands.qkv, batch);
  operands.qkv = batch.is_decoding
                     ? convolve_windows(cache.windows, call.tensor(conv_))
                     : causal_convolution(operands.qkv, call.tensor(conv_), batch.sequences, call.compute);
  Tensor y =
      gated_delta_rule(std::exchange(operands, {}), shape_, batch.sequences, call.compute, cache.states);
  y = batch.to_tokens(y);
  y = call.norm(norm_, y.view({-1, shape_.value_size})).normed.view({x.size(0), -1});
  y = at::cat({std::exchange(in.z, {}), y}, 1);
  y = activate(y, Activation::kSilu, /*gated=*/true, call.compute);
  return call.linear(out_, y);
}

// The parts are copies, so that the GEMM's result can be freed.
GatedDeltaNet::Projections GatedDeltaNet::project(const Tensor& x, const BlockCall& call) const {
  const Tensor all = call.linear(in_, x);
  const int64_t heads = shape_.value_heads;
  if (!config_.fused_by_head) {
    const Tensors parts = all.split_with_sizes({shape_.qkv_width(), shape_.value_width(), heads, heads}, 1);
    return {parts[0].contiguous(), parts[1].contiguous(), parts[2].contiguous(), parts[3].contiguous()};
  }
  const Tensors layers = all.split_with_sizes({shape_.qkv_width() + shape_.value_width(), 2 * heads}, 1);
  const auto split_by_head = [&](const Tensor& layer, at::IntArrayRef sizes) {
    Tensors parts = layer.unflatten(1, {shape_.key_heads, -1}).split_with_sizes(sizes, 2);
    for (Tensor& part : parts) part = part.contiguous().flatten(1);
    return parts;
  };
  const int64_t values = shape_.group() * shape_.value_size;
  const Tensors qkvz = split_by_head(layers[0], {shape_.key_size, shape_.key_size, values, values});
  const Tensors ba = split_by_head(layers[1], {shape_.group(), shape_.group()});
  return {at::cat({qkvz[0], qkvz[1], qkvz[2]}, 1), qkvz[3], ba[0], ba[1]};
}

RecurrentCache GatedDeltaNet::advance_caches(const Tensor& qkv, const BatchContext& batch) const {
  if (batch.caches.empty()) return {};
  RecurrentCache all;
  if (batch.is_decoding) {
    all = {at::cat({stacked(batch, layer_, &RecurrentCache::windows).slice(1, 1), qkv.unsqueeze(1)}, 1),
           stacked(batch, layer_, &RecurrentCache::states)};
  } else {
    all = {last_rows(qkv, batch.sequences, config_.conv_width),
           qkv.new_zeros({std::ssize(batch.caches), shape_.value_heads, shape_.key_size, shape_.value_size},
                         at::kFloat)};
  }
  for (int64_t i = 0; i < std::ssize(batch.caches); ++i)
    batch.caches[i]->recurrent[layer_] = {all.windows, all.states, i};
  return all;
}

// The float32 state takes the room of two 16-bit elements.
CacheShape GatedDeltaNet::cache_shape() const {
  return {.state_elements =
              config_.conv_width * shape_.qkv_width() + 2 * shape_.value_heads * shape_.state_size()};
}

// Forward and back, a head's chunk has ten matmuls with its state, and fifteen over half of its pairs of
// tokens.
Flops GatedDeltaNet::flops() const {
  const int64_t weights =
      config_.hidden * (shape_.qkv_width() + 2 * shape_.value_width() + 2 * shape_.value_heads);
  const int64_t by_head =
      20 * shape_.state_size() + kernels::kDeltaChunk * (8 * shape_.key_size + 7 * shape_.value_size);
  return {.per_token = Flops::kPerFrozenWeight * weights + shape_.value_heads * by_head};
}

void GatedDeltaNet::count_memory(const BlockParameters& parameters, MemoryLedger& ledger) const {
  const Cost values = ledger.matrix(shape_.value_width());
  const Cost projected = ledger.linear(parameters[in_], {}, /*is_input_saved=*/false);
  ledger.forward(projected * 2 + ledger.matrix(config_.fused_by_head ? shape_.qkv_width() : 0));
  ledger.backward(projected * 2 + values);
  // z waits for the activation. Its gradient is half of that op's, and keeps all of it.
  ledger.convolved_delta_rule(shape_, values, values * 2);
  ledger.norm_of_new(parameters[norm_].front(), values);
  ledger.backward(values * 4);
  ledger.forward(values * 4);
  ledger.save(values * 2);
  ledger.backward(values * 3);
  ledger.linear(parameters[out_], values, /*is_input_saved=*/false);
}

}  // namespace peftrun
