#include "ops/attention/attention.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <limits>

#include "ops/attention/attention_kernels.hpp"
#include "ops/autograd.hpp"

namespace peftrun {
namespace {

Qkv split_heads(const Tensor& qkv, const AttentionShape& shape) {
  const Tensors parts = qkv.view({qkv.size(0), -1, shape.head_size})
                            .split_with_sizes({shape.heads, shape.kv_heads, shape.kv_heads}, 1);
  return {parts[0], parts[1], parts[2]};
}

Tensor attention_reference(const Tensor& qkv, const AttentionShape& shape, const AttentionRule& rule,
                           const Sequences& sequences, const RotaryTable& rotary) {
  const Qkv packed = split_heads(qkv, shape);
  const auto by_head = [&](const Tensor& x) {  // -> [heads, tokens, head_size]
    return x.to(at::kFloat).repeat_interleave(shape.heads / x.size(1), 1).transpose(0, 1);
  };
  const Tensor q = by_head(rotate_reference(packed.q, rotary));
  const Tensor k = by_head(rotate_reference(packed.k, rotary));
  const Tensor v = by_head(packed.v);
  Tensors outputs;
  for (size_t i = 0; i + 1 < sequences.boundaries.size(); ++i) {
    const auto example = [&](const Tensor& x) {
      return x.slice(1, sequences.boundaries[i], sequences.boundaries[i + 1]);
    };
    Tensor scores = example(q).bmm(example(k).mT()) * rule.scale;
    if (rule.cap > 0) scores = (scores / rule.cap).tanh() * rule.cap;
    const Tensor all = scores.new_ones({scores.size(1), scores.size(1)}, at::kBool);
    const Tensor unseen = rule.window > 0 ? all.triu(1) | all.tril(-rule.window) : all.triu(1);
    const int64_t length = scores.size(1);
    scores = scores.masked_fill(unseen, -std::numeric_limits<float>::infinity());
    if (rule.sinks.defined())
      scores = at::cat({scores, rule.sinks.view({-1, 1, 1}).expand({-1, length, 1})}, 2);
    outputs.push_back(scores.softmax(2).narrow(2, 0, length).bmm(example(v)));
  }
  return at::cat(outputs, 1).transpose(0, 1).flatten(1).to(qkv.scalar_type());
}

}  // namespace

Sequences Sequences::from_boundaries(std::vector<int32_t> boundaries, at::Device device) {
  int32_t longest = 0;
  for (size_t i = 1; i < boundaries.size(); ++i)
    longest = std::max(longest, boundaries[i] - boundaries[i - 1]);
  Tensor on_device = upload(boundaries, device);
  return {std::move(boundaries), std::move(on_device), longest};
}

Tensor attention(const Tensor& qkv, const AttentionShape& shape, const AttentionRule& rule,
                 const Sequences& sequences, const RotaryTable& rotary, const Compute& compute) {
  if (compute.reference) return attention_reference(qkv, shape, rule, sequences, rotary);

  return record({qkv}, [&](const Tensors& inputs) {
    const int64_t rotated_heads = shape.heads + shape.kv_heads;
    rotate(inputs[0], rotated_heads, shape.head_size, rotary, /*backward=*/false);
    const Attended attended = attend(split_heads(inputs[0], shape), sequences, rule);
    const Backward backward = [=, width = qkv.size(1)](const Tensors& grads) {
      const Tensor qkv_grad = at::empty({grads[0].size(0), width}, grads[0].options());
      attended.backward(grads[0].view(attended.output.sizes()), split_heads(qkv_grad, shape));
      rotate(qkv_grad, rotated_heads, shape.head_size, rotary, /*backward=*/true);
      return Tensors{qkv_grad};
    };
    return Differentiable{{attended.output.flatten(1)}, backward};
  })[0];
}

}  // namespace peftrun
