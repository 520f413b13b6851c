#include "model/mixers/mamba2.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/softplus.h>

#include <utility>

#include "ops/activation.hpp"
#include "ops/recurrent/grouped_norm.hpp"
#include "ops/scale_sections.hpp"

namespace peftrun {

Mamba2::Mamba2(BlockParameters& parameters, Mamba2Config config)
    : config_(std::move(config)),
      in_(parameters.linears({config_.path + ".in_proj"}, config_.hidden, {projected_width()},
                             Module::Part::kMixer, config_.in_bias)),
      convolution_(parameters, {{config_.path + ".conv1d"},
                                {config_.shape.xbc_width()},
                                config_.conv_width,
                                config_.has_conv_bias}),
      state_(parameters),
      a_log_(parameters.tensor(config_.path + ".A_log", {config_.shape.heads})),
      dt_bias_(parameters.tensor(config_.path + ".dt_bias", {config_.shape.heads})),
      skip_(parameters.tensor(config_.path + ".D", {config_.shape.heads})) {
  const int64_t width = config_.shape.x_width();
  if (config_.norm != Mamba2Config::Norm::kNone) norm_ = parameters.norm(config_.path + ".norm", width);
  out_ = parameters.linears({config_.path + ".out_proj"}, width, {config_.hidden}, Module::Part::kMixer,
                            config_.out_bias);
}

int64_t Mamba2::projected_width() const {
  return config_.shape.x_width() + config_.shape.xbc_width() + config_.shape.heads;
}

// Each wide tensor is let go as soon as it is used, which count_memory relies on.
Tensor Mamba2::forward(const Tensor& x, const BlockCall& call) const {
  const BatchContext& batch = call.batch;
  const SsdShape& shape = config_.shape;
  Projections in = project(x, call);
  SsdOperands operands{.xbc = batch.to_places(std::exchange(in.xbc, {})),
                       .step = batch.to_places(in.step),
                       .rate = -call.tensor(a_log_).flatten().exp(),
                       .skip = call.tensor(skip_).flatten()};
  operands.xbc = convolution_.forward(operands.xbc, call);
  Tensor y = ssd_scan(std::exchange(operands, {}), shape, batch.sequences, call.compute,
                      state_.of(batch, {shape.heads, shape.state_size, shape.head_size}));
  y = batch.to_tokens(y);
  y = norm_if(Mamba2Config::Norm::kBeforeGate, y, call);
  y = at::cat({std::exchange(in.gate, {}), y}, 1);
  y = activate(y, Activation::kSilu, /*gated=*/true, call.compute);
  y = norm_if(Mamba2Config::Norm::kAfterGate, y, call);
  return call.linear(out_, y);
}

// The parts are copies, so that the GEMM's result can be freed.
Mamba2::Projections Mamba2::project(const Tensor& x, const BlockCall& call) const {
  const SsdShape& shape = config_.shape;
  const std::array<double, 5>& factors = config_.multipliers;
  const Tensor all = scale_sections(call.linear(in_, x), {{shape.x_width(), factors[0]},
                                                          {shape.x_width(), factors[1]},
                                                          {shape.b_width(), factors[2]},
                                                          {shape.b_width(), factors[3]},
                                                          {shape.heads, factors[4]}});
  const Tensors parts = all.split_with_sizes({shape.x_width(), shape.xbc_width(), shape.heads}, 1);
  Tensor step = at::softplus(parts[2].to(at::kFloat) + call.tensor(dt_bias_).flatten());
  if (config_.least_step > 0) step = step.clamp_min(config_.least_step);
  if (config_.most_step < std::numeric_limits<float>::max()) step = step.clamp_max(config_.most_step);
  return {parts[0].contiguous(), parts[1].contiguous(), step};
}

Tensor Mamba2::norm_if(Mamba2Config::Norm place, const Tensor& y, const BlockCall& call) const {
  if (!norm_ || place != config_.norm) return y;
  return grouped_norm(y, config_.shape.groups, call.groups[norm_->index].norm, call.weights, call.compute);
}

// The float32 state takes the room of two 16-bit elements.
CacheShape Mamba2::cache_shape() const {
  const SsdShape& shape = config_.shape;
  return {.state_elements = convolution_.state_elements() + 2 * shape.heads * shape.head_state()};
}

// Forward and back, a head's chunk has six matmuls with its state, and three over half of its pairs of
// tokens.
Flops Mamba2::flops() const {
  const SsdShape& shape = config_.shape;
  const int64_t weights = config_.hidden * (projected_width() + shape.x_width());
  const int64_t by_head = 12 * shape.head_state() + 3 * kernels::kSsdChunk * shape.head_size;
  return {.per_token = Flops::kPerFrozenWeight * weights + shape.heads * by_head};
}

void Mamba2::count_scan(MemoryLedger& ledger, const Cost& ahead, const Cost& back) const {
  constexpr double kStepTensors = 5;  // That lead to the steps.
  const SsdShape& shape = config_.shape;
  const Cost xbc = ledger.by_place(shape.xbc_width());
  const Cost output = ledger.by_place(shape.x_width());
  const Cost steps = kPlace * kFloat * kStepTensors * real(shape.heads);
  const int64_t elements = shape.heads * shape.head_state();
  // The reference keeps a state for each token.
  const Cost states = ledger.uses_references()
                          ? ledger.by_place(elements)
                          : kPlace * (kFloat * real(elements) / real(kernels::kSsdChunk));
  convolution_.count_memory(ledger, ahead + steps, back + steps);
  ledger.forward(ahead + steps + xbc + states + output);
  ledger.save(steps + xbc + states);
  ledger.backward(back + output + xbc + kPlace * kFloat * real(shape.backward_scratch(ledger.on_cpu())));
}

void Mamba2::count_memory(const BlockParameters& parameters, MemoryLedger& ledger) const {
  const Cost inner = ledger.matrix(config_.shape.x_width());
  const auto count_norm = [&](Mamba2Config::Norm place, const Cost& ahead, const Cost& back) {
    if (!norm_ || place != config_.norm) return;
    const Cost unweighted = inner * (config_.shape.groups > 1 ? 1 : 0);
    ledger.norm_of_new(parameters[*norm_].front(), inner);
    ledger.save(kToken * kFloat * real(config_.shape.groups));
    ledger.forward(ahead + inner + unweighted);
    ledger.backward(back + inner * 2 + unweighted);
  };
  const Cost projected = ledger.linear(parameters[in_], {}, /*is_input_saved=*/false);
  ledger.forward(projected * 2);
  ledger.backward(projected * 2 + inner);
  // The gate waits for the activation. Its gradient is half of that op's, and keeps all of it.
  count_scan(ledger, inner, inner * 2);
  count_norm(Mamba2Config::Norm::kBeforeGate, inner, inner * 2);
  ledger.forward(inner * 4);
  ledger.save(inner * 2);
  ledger.backward(inner * 3);
  count_norm(Mamba2Config::Norm::kAfterGate, {}, {});
  ledger.linear(parameters[out_], inner, /*is_input_saved=*/false);
}

}  // namespace peftrun
