#pragma once

#include "ops/attention/cached_attention.hpp"
#include "ops/attention/latent_attention.hpp"
#include "ops/linear/affine_map.hpp"

// Latent attention in generation, which caches only what a token's heads are made from.
namespace peftrun {

struct LatentTokens {
  Tensor latents;      // [tokens, latent size], normed.
  Tensor shared_keys;  // [tokens, shared_size], not yet rotated.
};

// Caches whole sequences.
void fill_latent_caches(const LatentTokens& tokens, const LatentRule& rule, const Sequences& sequences,
                        const BlockPages& cache, const Compute& compute);

// Caches one more token of each sequence, and attends from it. `expansion` makes LatentHeads::keys_values of
// a latent. queries: [sequences, heads * key_size]. Returns [sequences, heads * value_size].
Tensor attend_cached_latents(const Tensor& queries, const LatentTokens& tokens, const AffineMap& expansion,
                             const LatentShape& shape, const LatentRule& rule, const Tensor& positions,
                             const BlockPages& cache, const Compute& compute);

}  // namespace peftrun
