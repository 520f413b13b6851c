#include "ops/attention/latent_attention.hpp"

#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>

#include "kernels/cpu/matmul.hpp"
#include "ops/attention/attention_kernels.hpp"
#include "ops/autograd.hpp"

namespace peftrun {
namespace {

// -> [tokens, heads, own_size] and [tokens, heads, the rest]
Tensors split_off_own(const Tensor& x, const LatentShape& shape) {
  return x.unflatten(1, {shape.heads, -1}).tensor_split(std::vector{shape.own_size}, 2);
}

Tensor for_all_heads(const Tensor& shared_keys, const LatentShape& shape) {
  return shared_keys.unsqueeze(1).expand({-1, shape.heads, -1});
}

// Zeros change no score, and only add zeros to the output. The result is contiguous.
Tensor pad_heads(const Tensor& x, const LatentShape& shape) {
  const int64_t padding = shape.padded().head_size - x.size(2);
  return (padding > 0 ? at::constant_pad_nd(x, {0, padding}) : x).contiguous();
}

Tensor unpad_heads(const Tensor& x, int64_t size) { return x.narrow(2, 0, size).contiguous().flatten(1); }

// As plain attention, which rotates a head's first features.
Tensor latent_attention_reference(const LatentHeads& in, const LatentShape& shape, const LatentRule& rule,
                                  const Sequences& sequences, const Compute& compute) {
  const Tensors q = split_off_own(in.queries, shape);
  const Tensors kv = split_off_own(in.keys_values, shape);
  const auto whole = [&](const Tensor& own, const Tensor& shared) {
    return pad_heads(at::cat({rule.in_rotary_order(shared), own}, 2), shape);
  };
  const Tensor qkv = at::cat(
      {whole(q[0], q[1]), whole(kv[0], for_all_heads(in.shared_keys, shape)), pad_heads(kv[1], shape)}, 1);
  const Tensor output =
      attention(qkv.flatten(1), shape.padded(), {rule.scale}, sequences, rule.rotary, compute);
  return unpad_heads(output.unflatten(1, {shape.heads, -1}), shape.value_size);
}

// In place. shared: [tokens, its heads, shared_size].
void rotate_shared(const Tensor& shared, const LatentRule& rule, bool backward) {
  if (rule.adjacent_pairs && !backward) shared.copy_(rule.in_rotary_order(shared));
  rotate(shared, shared.size(1), shared.stride(1), rule.rotary, backward);
  if (rule.adjacent_pairs && backward) shared.copy_(shared.unflatten(2, {2, -1}).mT().flatten(2));
}

// Flash attention takes only whole keys, and values of their size.
Differentiable attend_padded_latents(const LatentHeads& in, const LatentShape& shape, double scale,
                                     const Sequences& sequences) {
  const Tensors kv = split_off_own(in.keys_values, shape);
  const Attended attended = attend(
      {pad_heads(in.queries.unflatten(1, {shape.heads, -1}), shape),
       pad_heads(at::cat({kv[0], for_all_heads(in.shared_keys, shape)}, 2), shape), pad_heads(kv[1], shape)},
      sequences, {scale});
  const Backward backward = [=](const Tensors& grads) {
    const auto like_output = [&] { return at::empty(attended.output.sizes(), attended.output.options()); };
    const Qkv whole{like_output(), like_output(), like_output()};
    attended.backward(pad_heads(grads[0].unflatten(1, {shape.heads, -1}), shape), whole);
    return Tensors{
        unpad_heads(whole.q, shape.key_size()),
        at::cat({whole.k.narrow(2, 0, shape.own_size), whole.v.narrow(2, 0, shape.value_size)}, 2).flatten(1),
        whole.k.narrow(2, shape.own_size, shape.shared_size).sum(1)};
  };
  return {{unpad_heads(attended.output, shape.value_size)}, backward};
}

LatentHeads widened_latents(const LatentHeads& in) {
  return {in.queries.to(at::kFloat), in.keys_values.to(at::kFloat), in.shared_keys.to(at::kFloat)};
}

kernels::Attend latent_call(const LatentHeads& wide, const LatentShape& shape, double scale,
                            const Sequences& sequences, const Tensor& output, const Tensor& log_sums) {
  const auto matrix = [](const Tensor& x) { return kernels::Matrix{x.data_ptr<float>(), x.size(1)}; };
  return {.q = matrix(wide.queries),
          .k = matrix(wide.keys_values),
          .v = matrix(wide.keys_values).from(0, shape.own_size),
          .boundaries = sequences.boundaries.data(),
          .sequences = std::ssize(sequences.boundaries) - 1,
          .heads = shape.heads,
          .kv_heads = shape.heads,
          .head_size = shape.key_size(),
          .scale = static_cast<float>(scale),
          .window = sequences.longest,
          .output = output.data_ptr<float>(),
          .log_sums = log_sums.data_ptr<float>(),
          .value_size = shape.value_size,
          .kv_pitch = shape.own_size + shape.value_size,
          .shared_size = shape.shared_size,
          .shared_k = matrix(wide.shared_keys)};
}

// The kernel reads the projections' outputs, and writes their gradients, as they lie. A 16-bit type is
// widened for each pass.
Differentiable attend_latents_on_cpu(const LatentHeads& in, const LatentShape& shape, double scale,
                                     const Sequences& sequences) {
  const int64_t tokens = in.queries.size(0);
  const at::ScalarType dtype = in.queries.scalar_type();
  const Tensor wide_output = at::empty({tokens, shape.heads * shape.value_size}, at::kFloat);
  const Tensor log_sums = at::empty({shape.heads, tokens}, at::kFloat);
  kernels::run_on_cpu(latent_call(widened_latents(in), shape, scale, sequences, wide_output, log_sums));
  const Tensor output = wide_output.to(dtype);

  return {{output}, [=](const Tensors& grads) {
            const Tensor q_grad = at::empty(in.queries.sizes(), at::kFloat);
            const Tensor kv_grad = at::empty(in.keys_values.sizes(), at::kFloat);
            const Tensor shared_grad = at::empty({tokens, shape.heads, shape.shared_size}, at::kFloat);
            kernels::run_on_cpu(
                kernels::AttendBackward{.forward = latent_call(widened_latents(in), shape, scale, sequences,
                                                               output.to(at::kFloat), log_sums),
                                        .output_grad = grads[0].to(at::kFloat).data_ptr<float>(),
                                        .q_grad = q_grad.data_ptr<float>(),
                                        .k_grad = kv_grad.data_ptr<float>(),
                                        .v_grad = kv_grad.data_ptr<float>() + shape.own_size,
                                        .shared_k_grad = shared_grad.data_ptr<float>()});
            return Tensors{q_grad.to(dtype), kv_grad.to(dtype), shared_grad.sum(1).to(dtype)};
          }};
}

}  // namespace

Tensor LatentRule::in_rotary_order(const Tensor& shared) const {
  return adjacent_pairs ? shared.unflatten(-1, {-1, 2}).mT().flatten(-2) : shared;
}

Tensor latent_attention(const LatentHeads& heads, const LatentShape& shape, const LatentRule& rule,
                        const Sequences& sequences, const Compute& compute) {
  if (compute.reference) return latent_attention_reference(heads, shape, rule, sequences, compute);

  const auto rotate_both = [shape, rule](const Tensor& queries, const Tensor& shared_keys, bool backward) {
    rotate_shared(split_off_own(queries, shape)[1], rule, backward);
    rotate_shared(shared_keys.unsqueeze(1), rule, backward);
  };
  const auto attend_latents =
      heads.queries.is_cpu() && compute.fuses() ? attend_latents_on_cpu : attend_padded_latents;
  return record({heads.queries, heads.keys_values, heads.shared_keys}, [&](const Tensors& inputs) {
    const LatentHeads rotated{inputs[0], inputs[1], inputs[2].clone()};
    rotate_both(rotated.queries, rotated.shared_keys, /*backward=*/false);
    const Differentiable attended = attend_latents(rotated, shape, rule.scale, sequences);
    return Differentiable{attended.outputs,
                          [rotate_both, backward = attended.backward](const Tensors& output_grads) {
                            Tensors grads = backward(output_grads);
                            rotate_both(grads[0], grads[2], /*backward=*/true);
                            return grads;
                          }};
  })[0];
}

}  // namespace peftrun
