#include "ops/attention/cached_latents.hpp"

#include <ATen/ops/cat.h>

namespace peftrun {
namespace {

// The one key of all heads, with the features that rotate in front.
Tensor latent_cache_keys(const LatentTokens& tokens, const LatentRule& rule) {
  return at::cat({rule.in_rotary_order(tokens.shared_keys), tokens.latents}, 1);
}

// x: [tokens, heads, in]; matrices: [heads, in, out]. Returns [tokens, heads, out].
Tensor multiply_each_head(const Tensor& x, const Tensor& matrices) {
  return x.transpose(0, 1).bmm(matrices).transpose(0, 1);
}

}  // namespace

void fill_latent_caches(const LatentTokens& tokens, const LatentRule& rule, const Sequences& sequences,
                        const BlockPages& cache, const Compute& compute) {
  const Tensor keys = latent_cache_keys(tokens, rule);
  fill_caches({.keys = keys}, {1, 1, keys.size(1)}, sequences, rule.rotary, cache, compute);
}

// With a latent c, a head's own key is K c + b and its value V c + d. A score is thus (Kᵀq) c, and q b, which
// is the same for all keys and so leaves the softmax as it is. The weights p sum to 1, so the output is
// V (Σ p c) + d.
Tensor attend_cached_latents(const Tensor& queries, const LatentTokens& tokens, const AffineMap& expansion,
                             const LatentShape& shape, const LatentRule& rule, const Tensor& positions,
                             const BlockPages& cache, const Compute& compute) {
  const auto by_head = [&](const Tensor& x) {
    return x.unflatten(0, {shape.heads, -1}).split_with_sizes({shape.own_size, shape.value_size}, 1);
  };
  const std::vector<Tensor> matrices = by_head(expansion.weight);
  const std::vector<Tensor> q =
      queries.unflatten(1, {shape.heads, -1}).split_with_sizes({shape.own_size, shape.shared_size}, 2);
  const Tensor absorbed = at::cat({rule.in_rotary_order(q[1]), multiply_each_head(q[0], matrices[0])}, 2);
  const Tensor keys = latent_cache_keys(tokens, rule);
  const Tensor mixed = attend_cached({absorbed.flatten(1), keys}, {shape.heads, 1, keys.size(1)},
                                     {rule.scale}, positions, rule.rotary, cache, compute);
  const Tensor latents = mixed.view(absorbed.sizes()).slice(2, shape.shared_size);
  const Tensor values = multiply_each_head(latents, matrices[1].mT());
  return (expansion.bias.defined() ? values.add(by_head(expansion.bias)[1]) : values).flatten(1);
}

}  // namespace peftrun
