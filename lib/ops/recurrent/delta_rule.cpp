#include "ops/recurrent/delta_rule.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/stack.h>

#include <cmath>

#include "core/error.hpp"
#include "ops/autograd.hpp"

namespace peftrun {
namespace {

// Token by token, so its graph keeps a state for each.
Tensor delta_rule_reference(const DeltaOperands& operands, const DeltaShape& shape,
                            const Sequences& sequences, const Tensor& states) {
  const int64_t tokens = operands.qkv.size(0);
  const Tensors parts = operands.qkv.to(at::kFloat)
                            .split_with_sizes({shape.key_width(), shape.key_width(), shape.value_width()}, 1);
  const auto unit_rows = [&](const Tensor& x) {
    const Tensor heads = x.reshape({tokens, shape.key_heads, 1, 1, shape.key_size});
    const Tensor unit =
        heads * (heads.square().sum(-1, /*keepdim=*/true) + kernels::kUnitLengthEpsilon).rsqrt();
    return unit.expand({-1, -1, shape.group(), -1, -1}).flatten(1, 2);
  };
  // For each token, [value_heads, 1, columns].
  const Tensors q = (unit_rows(parts[0]) / std::sqrt(static_cast<double>(shape.key_size))).unbind();
  const Tensors k = unit_rows(parts[1]).unbind();
  const Tensors v = parts[2].reshape({tokens, shape.value_heads, 1, -1}).unbind();
  const Tensors decay = operands.log_decay.exp().reshape({tokens, shape.value_heads, -1, 1}).unbind();
  const Tensors beta = operands.beta.reshape({tokens, -1, 1, 1}).unbind();

  Tensors outputs;
  for (int64_t i = 0; i + 1 < std::ssize(sequences.boundaries); ++i) {
    Tensor state = states.defined()
                       ? states[i]
                       : parts[0].new_zeros({shape.value_heads, shape.key_size, shape.value_size});
    for (int64_t t = sequences.boundaries[i]; t < sequences.boundaries[i + 1]; ++t) {
      state = state * decay[t];
      state = state + k[t].mT() * (beta[t] * (v[t] - k[t].bmm(state)));
      outputs.push_back(q[t].bmm(state));
    }
    if (states.defined()) states[i].copy_(state);
  }
  return at::stack(outputs).flatten(1).to(operands.qkv.scalar_type());
}

kernels::DeltaInputs kernel_inputs(const DeltaOperands& operands, const DeltaShape& shape,
                                   const Tensor& boundaries) {
  return {.type = kernel_type(operands.qkv),
          .qkv = operands.qkv.data_ptr(),
          .log_decay = operands.log_decay.data_ptr<float>(),
          .beta = operands.beta.data_ptr<float>(),
          .boundaries = boundaries.data_ptr<int32_t>(),
          .sequences = boundaries.numel() - 1,
          .tokens = operands.qkv.size(0),
          .shape = shape};
}

// Gives the call its scratch memory, and runs it or its twin for a decay by channel.
template <class ByChannel, class Call>
void run_delta_kernel(Call call, const DeltaOperands& operands, int64_t floats_per_token) {
  const Tensor& qkv = operands.qkv;
  const bool is_by_channel = operands.log_decay.dim() == 3;
  if (is_by_channel) floats_per_token += kernels::channel_scratch(call.in.shape);
  const Tensor scratch = qkv.new_empty({qkv.is_cpu() ? 0 : qkv.size(0) * floats_per_token}, at::kFloat);
  call.scratch = scratch.data_ptr<float>();
  if (is_by_channel) return kernels_for(qkv).run(ByChannel{call});
  kernels_for(qkv).run(call);
}

Differentiable delta_rule_fast(const DeltaOperands& operands, const DeltaShape& shape,
                               const Tensor& boundaries, const Tensor& states) {
  const int64_t tokens = operands.qkv.size(0);
  const Tensor output = operands.qkv.new_empty({tokens, shape.value_width()});
  const Tensor chunk_states =
      output.new_empty({tokens / kernels::kDeltaChunk, shape.value_heads, shape.state_size()}, at::kFloat);
  run_delta_kernel<kernels::ChannelDeltaRule>(
      kernels::DeltaRule{.in = kernel_inputs(operands, shape, boundaries),
                         .output = output.data_ptr(),
                         .chunk_states = chunk_states.data_ptr<float>(),
                         .states = static_cast<float*>(data_or_null(states))},
      operands, shape.scratch());

  const Backward backward = [=](const Tensors& output_grads) {
    Tensors grads;
    for (const Tensor& input : {operands.qkv, operands.log_decay, operands.beta})
      grads.push_back(at::empty(input.sizes(), input.options()));
    run_delta_kernel<kernels::ChannelDeltaRuleBackward>(
        kernels::DeltaRuleBackward{.in = kernel_inputs(operands, shape, boundaries),
                                   .output_grad = output_grads[0].data_ptr(),
                                   .chunk_states = chunk_states.data_ptr<float>(),
                                   .qkv_grad = grads[0].data_ptr(),
                                   .log_decay_grad = grads[1].data_ptr<float>(),
                                   .beta_grad = grads[2].data_ptr<float>()},
        operands, shape.backward_scratch());
    return grads;
  };
  return {{output}, backward};
}

}  // namespace

Tensor gated_delta_rule(const DeltaOperands& operands, const DeltaShape& shape, const Sequences& sequences,
                        const Compute& compute, const Tensor& states) {
  ensure(!states.defined() || !operands.qkv.requires_grad(),
         "a recurrence that keeps its states has no gradient");
  if (compute.reference) return delta_rule_reference(operands, shape, sequences, states);
  return record({operands.qkv, operands.log_decay, operands.beta}, [&](const Tensors& inputs) {
    return delta_rule_fast({inputs[0], inputs[1], inputs[2]}, shape, sequences.device_boundaries, states);
  })[0];
}

}  // namespace peftrun
