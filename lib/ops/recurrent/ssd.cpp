#include "ops/recurrent/ssd.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/stack.h>

#include "core/error.hpp"
#include "ops/autograd.hpp"

namespace peftrun {
namespace {

// Token by token, so its graph keeps a state for each.
Tensor ssd_reference(const SsdOperands& operands, const SsdShape& shape, const Sequences& sequences,
                     const Tensor& states) {
  const int64_t tokens = operands.xbc.size(0);
  const Tensors parts =
      operands.xbc.to(at::kFloat).split_with_sizes({shape.x_width(), shape.b_width(), shape.b_width()}, 1);
  const auto by_head = [&](const Tensor& rows) {
    return rows.reshape({tokens, shape.groups, 1, 1, shape.state_size})
        .expand({-1, -1, shape.heads / shape.groups, -1, -1})
        .flatten(1, 2)
        .unbind();
  };
  const Tensor x = parts[0].reshape({tokens, shape.heads, 1, shape.head_size});
  const Tensor step = operands.step.reshape({tokens, shape.heads, 1, 1});
  // For each token, [heads, 1, columns].
  const Tensors b = by_head(parts[1]);
  const Tensors c = by_head(parts[2]);
  const Tensors written = (x * step).unbind();
  const Tensors decay = (step * operands.rate.view({-1, 1, 1})).exp().unbind();

  Tensors outputs;
  for (int64_t i = 0; i + 1 < std::ssize(sequences.boundaries); ++i) {
    Tensor state =
        states.defined() ? states[i] : x.new_zeros({shape.heads, shape.state_size, shape.head_size});
    for (int64_t t = sequences.boundaries[i]; t < sequences.boundaries[i + 1]; ++t) {
      state = state * decay[t] + b[t].mT() * written[t];
      outputs.push_back(c[t].bmm(state));
    }
    if (states.defined()) states[i].copy_(state);
  }
  return (at::stack(outputs) + x * operands.skip.view({-1, 1, 1})).flatten(1).to(operands.xbc.scalar_type());
}

kernels::SsdInputs ssd_inputs(const SsdOperands& operands, const SsdShape& shape, const Tensor& boundaries) {
  return {.type = kernel_type(operands.xbc),
          .xbc = operands.xbc.data_ptr(),
          .step = operands.step.data_ptr<float>(),
          .rate = operands.rate.data_ptr<float>(),
          .skip = operands.skip.data_ptr<float>(),
          .boundaries = boundaries.data_ptr<int32_t>(),
          .sequences = boundaries.numel() - 1,
          .tokens = operands.xbc.size(0),
          .shape = shape};
}

Differentiable ssd_fast(const SsdOperands& operands, const SsdShape& shape, const Tensor& boundaries,
                        const Tensor& states, bool keeps_chunks) {
  const int64_t tokens = operands.xbc.size(0);
  const Tensor output = operands.xbc.new_empty({tokens, shape.x_width()});
  const Tensor chunk_states =
      keeps_chunks
          ? output.new_empty({tokens / kernels::kSsdChunk, shape.heads, shape.head_state()}, at::kFloat)
          : Tensor();
  kernels_for(output).run(kernels::SsdScan{.in = ssd_inputs(operands, shape, boundaries),
                                           .output = output.data_ptr(),
                                           .chunk_states = static_cast<float*>(data_or_null(chunk_states)),
                                           .states = static_cast<float*>(data_or_null(states))});

  const Backward backward = [=](const Tensors& grads) {
    const Tensor& xbc = operands.xbc;
    const Tensor xbc_grad = xbc.new_empty(xbc.sizes());
    const Tensor step_grad = operands.step.new_empty(operands.step.sizes());
    const Tensor scratch = step_grad.new_empty({tokens * shape.backward_scratch(xbc.is_cpu())});
    kernels_for(xbc).run(kernels::SsdScanBackward{.in = ssd_inputs(operands, shape, boundaries),
                                                  .output_grad = grads[0].data_ptr(),
                                                  .chunk_states = chunk_states.data_ptr<float>(),
                                                  .xbc_grad = xbc_grad.data_ptr(),
                                                  .step_grad = step_grad.data_ptr<float>(),
                                                  .scratch = scratch.data_ptr<float>()});
    return Tensors{xbc_grad, step_grad};
  };
  return {{output}, backward};
}

}  // namespace

Tensor ssd_scan(const SsdOperands& operands, const SsdShape& shape, const Sequences& sequences,
                const Compute& compute, const Tensor& states) {
  ensure(!states.defined() || !operands.xbc.requires_grad(), "a scan that keeps its states has no gradient");
  if (compute.reference) return ssd_reference(operands, shape, sequences, states);
  const bool keeps_chunks = wants_gradient() || !operands.xbc.is_cpu();
  return record({operands.xbc, operands.step}, [&](const Tensors& inputs) {
    return ssd_fast({inputs[0], inputs[1], operands.rate, operands.skip}, shape, sequences.device_boundaries,
                    states, keeps_chunks);
  })[0];
}

}  // namespace peftrun
