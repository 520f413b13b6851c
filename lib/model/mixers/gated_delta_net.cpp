#include "model/mixers/gated_delta_net.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/softplus.h>

#include <utility>

#include "model/mixers/delta_rule_costs.hpp"
#include "ops/activation.hpp"

namespace peftrun {
namespace {

BlockParameters::Handle declare_delta_inputs(BlockParameters& parameters, const DeltaNetConfig& config,
                                             const DeltaShape& shape) {
  const int64_t values = shape.value_width();
  const int64_t qkv = shape.qkv_width();
  if (config.has_separate_layers)
    return parameters.linears(
        {"linear_attn.q_proj", "linear_attn.k_proj", "linear_attn.v_proj", "linear_attn.g_proj"},
        config.hidden, {shape.key_width(), shape.key_width(), values, values}, Module::Part::kMixer);
  if (config.fused_by_head)
    return parameters.linears({"linear_attn.in_proj_qkvz", "linear_attn.in_proj_ba"}, config.hidden,
                              {qkv + values, 2 * config.value_heads}, Module::Part::kMixer);
  return parameters.linears(
      {"linear_attn.in_proj_qkv", "linear_attn.in_proj_z", "linear_attn.in_proj_b", "linear_attn.in_proj_a"},
      config.hidden, {qkv, values, config.value_heads, config.value_heads}, Module::Part::kMixer);
}

ConvolutionConfig delta_convolution(const DeltaNetConfig& config, const DeltaShape& shape) {
  if (!config.has_separate_layers) return {{"linear_attn.conv1d"}, {shape.qkv_width()}, config.conv_width};
  return {{"linear_attn.q_conv1d", "linear_attn.k_conv1d", "linear_attn.v_conv1d"},
          {shape.key_width(), shape.key_width(), shape.value_width()},
          config.conv_width};
}

}  // namespace

GatedDeltaNet::GatedDeltaNet(BlockParameters& parameters, const DeltaNetConfig& config)
    : config_(config),
      shape_{config.key_heads, config.value_heads, config.key_size, config.value_size},
      in_(declare_delta_inputs(parameters, config, shape_)),
      convolution_(parameters, delta_convolution(config, shape_)),
      state_(parameters) {
  const bool is_separate = config.has_separate_layers;
  if (is_separate)  // A GEMM takes at most four layers.
    gates_ = parameters.linears({"linear_attn.b_proj", "linear_attn.a_proj"}, config.hidden,
                                {config.value_heads, config.value_heads}, Module::Part::kMixer);
  a_log_ = parameters.tensor("linear_attn.A_log", {config.value_heads});
  dt_bias_ = parameters.tensor("linear_attn.dt_bias", {config.value_heads});
  norm_ = parameters.norm(is_separate ? "linear_attn.o_norm" : "linear_attn.norm", config.value_size,
                          {.epsilon = config.norm_epsilon.value_or(parameters.norms().epsilon)});
  out_ = parameters.linears({is_separate ? "linear_attn.o_proj" : "linear_attn.out_proj"},
                            shape_.value_width(), {config.hidden}, Module::Part::kMixer);
}

// Each wide tensor is let go as soon as it is used, which count_memory relies on.
Tensor GatedDeltaNet::forward(const Tensor& x, const BlockCall& call) const {
  const BatchContext& batch = call.batch;
  Projections in = project(x, call);
  const Tensor step = at::softplus(in.a.to(at::kFloat) + call.tensor(dt_bias_).flatten());
  DeltaOperands operands{.qkv = batch.to_places(std::exchange(in.qkv, {})),
                         .log_decay = batch.to_places(step * -call.tensor(a_log_).flatten().exp()),
                         .beta = batch.to_places(in.b.to(at::kFloat).sigmoid())};
  if (config_.doubles_beta) operands.beta = operands.beta * 2;
  operands.qkv = convolution_.forward(operands.qkv, call);
  Tensor y = gated_delta_rule(std::exchange(operands, {}), shape_, batch.sequences, call.compute,
                              state_.of(batch, {shape_.value_heads, shape_.key_size, shape_.value_size}));
  y = batch.to_tokens(y);
  y = call.norm(norm_, y.view({-1, shape_.value_size})).normed.view({x.size(0), -1});
  if (config_.sigmoid_gate) {
    y = y * std::exchange(in.z, {}).sigmoid();
    return call.linear(out_, y);
  }
  y = at::cat({std::exchange(in.z, {}), y}, 1);
  y = activate(y, Activation::kSilu, /*gated=*/true, call.compute);
  return call.linear(out_, y);
}

// The parts are copies, so that the GEMM's result can be freed.
GatedDeltaNet::Projections GatedDeltaNet::project(const Tensor& x, const BlockCall& call) const {
  const Tensor all = call.linear(in_, x);
  const int64_t heads = shape_.value_heads;
  if (gates_) {
    const Tensors wide = all.split_with_sizes({shape_.qkv_width(), shape_.value_width()}, 1);
    const Tensors narrow = call.linear(*gates_, x).chunk(2, 1);
    return {wide[0].contiguous(), wide[1].contiguous(), narrow[0].contiguous(), narrow[1].contiguous()};
  }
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

// The float32 state takes the room of two 16-bit elements.
CacheShape GatedDeltaNet::cache_shape() const {
  return {.state_elements = convolution_.state_elements() + 2 * shape_.value_heads * shape_.state_size()};
}

Flops GatedDeltaNet::flops() const {
  const int64_t weights =
      config_.hidden * (shape_.qkv_width() + 2 * shape_.value_width() + 2 * shape_.value_heads);
  return {.per_token = Flops::kPerFrozenWeight * weights + delta_rule_flops(shape_)};
}

void GatedDeltaNet::count_recurrence(MemoryLedger& ledger, const Cost& ahead, const Cost& back) const {
  constexpr double kGateTensors = 6;  // That lead to the decay and beta.
  const Cost gates = kPlace * kFloat * kGateTensors * real(shape_.value_heads);
  convolution_.count_memory(ledger, ahead + gates, back + gates);
  count_delta_rule(ledger, {.shape = shape_, .gates = gates}, ahead, back);
}

void GatedDeltaNet::count_memory(const BlockParameters& parameters, MemoryLedger& ledger) const {
  const Cost values = ledger.matrix(shape_.value_width());
  const Cost projected = ledger.linear(parameters[in_], {}, /*is_input_saved=*/false);
  if (gates_) ledger.linear(parameters[*gates_], projected, /*is_input_saved=*/false);
  ledger.forward(projected * 2 + ledger.matrix(config_.fused_by_head ? shape_.qkv_width() : 0));
  ledger.backward(projected * 2 + values);
  // z waits for the activation. Its gradient is half of that op's, and keeps all of it.
  count_recurrence(ledger, values, values * 2);
  ledger.norm_of_new(parameters[norm_].front(), values);
  ledger.backward(values * 4);
  ledger.forward(values * 4);
  ledger.save(values * 2);
  ledger.backward(values * 3);
  ledger.linear(parameters[out_], values, /*is_input_saved=*/false);
}

}  // namespace peftrun
