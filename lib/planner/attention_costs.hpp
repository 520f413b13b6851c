#pragma once

#include "model/cost/cost.hpp"
#include "ops/attention/latent_attention.hpp"

namespace peftrun {

// The bytes that attention holds beside q, k, v, its output and their gradients.
struct AttentionCosts {
  Cost saved;  // Each query's log-sum-exp.
  Cost forward;
  Cost backward;

  static AttentionCosts on_cpu(const AttentionShape& shape, at::ScalarType dtype);
  // The most of any GPU that computes in `dtype`. `longest` is in tokens.
  static AttentionCosts on_gpu(const AttentionShape& shape, const AttentionRule& rule, at::ScalarType dtype,
                               int64_t longest);
};

// All the bytes of latent_attention().
struct LatentCosts {
  Cost saved;
  Cost forward;  // These two exist beside what is saved.
  Cost backward;

  static LatentCosts on_cpu(const LatentShape& shape, at::ScalarType dtype);
  // Where the heads are padded for plain attention's kernels.
  static LatentCosts padded(const LatentShape& shape, at::ScalarType dtype, bool is_on_cpu);
};

}  // namespace peftrun
