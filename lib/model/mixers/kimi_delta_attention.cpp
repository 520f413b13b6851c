#include "model/mixers/kimi_delta_attention.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/softplus.h>

#include <utility>

#include "model/mixers/delta_rule_costs.hpp"

namespace peftrun {

KimiDeltaAttention::KimiDeltaAttention(BlockParameters& parameters, const KimiDeltaConfig& config)
    : config_(config),
      shape_{config.heads, config.heads, config.head_size, config.head_size},
      width_(shape_.key_width()),
      gate_width_(config.has_bottlenecks ? config.head_size : width_),
      convolution_(parameters, {{"self_attn.q_conv1d", "self_attn.k_conv1d", "self_attn.v_conv1d"},
                                {width_, width_, width_},
                                config.conv_width}),
      state_(parameters) {
  constexpr Module::Part kPart = Module::Part::kMixer;
  const bool is_narrow = config.has_bottlenecks;
  gates_ = parameters.linears({is_narrow ? "self_attn.forget_gate.f_a_proj" : "self_attn.forget_gate.f_proj",
                               "self_attn.b_proj", is_narrow ? "self_attn.g_a_proj" : "self_attn.g_proj"},
                              config.hidden, {gate_width_, config.heads, gate_width_}, kPart);
  if (is_narrow)
    widen_f_ = parameters.linears({"self_attn.forget_gate.f_b_proj"}, gate_width_, {width_}, kPart);
  a_log_ =
      parameters.tensor("self_attn.forget_gate.A_log",
                        is_narrow ? std::vector<int64_t>{1, 1, config.heads, 1} : std::vector{config.heads});
  dt_bias_ = parameters.tensor("self_attn.forget_gate.dt_bias", {width_});
  qkv_ = parameters.linears({"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"}, config.hidden,
                            {width_, width_, width_}, kPart);
  norm_ = parameters.norm("self_attn.o_norm", config.head_size);
  if (is_narrow) widen_g_ = parameters.linears({"self_attn.g_b_proj"}, gate_width_, {width_}, kPart);
  out_ = parameters.linears({"self_attn.o_proj"}, width_, {config.hidden}, kPart);
}

// Each wide tensor is let go as soon as it is used, which count_memory relies on.
Tensor KimiDeltaAttention::forward(const Tensor& x, const BlockCall& call) const {
  const BatchContext& batch = call.batch;
  const auto widened = [&](const std::optional<Handle>& layer, const Tensor& part) {
    return layer ? call.linear(*layer, part.contiguous()) : part;
  };
  const Tensors gates = call.linear(gates_, x).split_with_sizes({gate_width_, config_.heads, gate_width_}, 1);
  DeltaOperands operands{.log_decay = batch.to_places(log_decay(widened(widen_f_, gates[0]), call)),
                         .beta = batch.to_places(gates[1].to(at::kFloat).sigmoid())};
  operands.qkv = convolution_.forward(batch.to_places(call.linear(qkv_, x)), call);
  Tensor y = gated_delta_rule(std::exchange(operands, {}), shape_, batch.sequences, call.compute,
                              state_.of(batch, {config_.heads, config_.head_size, config_.head_size}));
  y = batch.to_tokens(y);
  y = call.norm(norm_, y.view({-1, config_.head_size})).normed.view({-1, width_});
  y = y * widened(widen_g_, gates[2]).sigmoid();
  return call.linear(out_, y);
}

Tensor KimiDeltaAttention::log_decay(const Tensor& f, const BlockCall& call) const {
  const Tensor rates = call.tensor(a_log_).view({-1, 1}).exp();
  const Tensor z = (f + call.tensor(dt_bias_).flatten()).unflatten(1, {config_.heads, -1});
  return config_.least_log_decay ? (z * rates).sigmoid_() * *config_.least_log_decay
                                 : at::softplus(z) * -rates;
}

// The float32 state takes the room of two 16-bit elements.
CacheShape KimiDeltaAttention::cache_shape() const {
  return {.state_elements = convolution_.state_elements() + 2 * config_.heads * shape_.state_size()};
}

Flops KimiDeltaAttention::flops() const {
  const int64_t weights = config_.hidden * (4 * width_ + 2 * gate_width_ + config_.heads) +
                          (widen_f_ ? 2 * gate_width_ * width_ : 0);
  return {.per_token = Flops::kPerFrozenWeight * weights + delta_rule_flops(shape_)};
}

void KimiDeltaAttention::count_memory(const BlockParameters& parameters, MemoryLedger& ledger) const {
  const Cost wide = ledger.matrix(width_);
  const Cost floats = kToken * kFloat * real(width_);
  const Cost gates =
      kPlace * kFloat * real(width_ + 3 * config_.heads);  // The log-decay, and beta's tensors.
  const Cost projected = ledger.linear(parameters[gates_], {}, /*is_input_saved=*/false);
  if (widen_f_) ledger.linear(parameters[*widen_f_], projected, /*is_input_saved=*/false);
  ledger.forward(projected + wide + floats * 3);
  ledger.save(floats);
  ledger.backward(projected * 2 + floats * 2);

  const Cost ahead = projected + gates;
  const Cost back = ledger.matrix(gate_width_) + gates;
  ledger.forward(ahead + ledger.linear(parameters[qkv_], ahead, /*is_input_saved=*/false));
  convolution_.count_memory(ledger, ahead, back);
  count_delta_rule(ledger, {.shape = shape_, .is_by_channel = true, .gates = gates}, projected, back);

  ledger.norm_of_new(parameters[norm_].front(), wide);
  if (widen_g_) ledger.linear(parameters[*widen_g_], projected + wide, /*is_input_saved=*/false);
  ledger.forward(projected + wide * 3);
  ledger.save(wide * 2);
  ledger.backward(wide * 3);
  ledger.linear(parameters[out_], projected + wide, /*is_input_saved=*/false);
}

}  // namespace peftrun
