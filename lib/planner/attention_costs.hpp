#pragma once

#include "model/cost/cost.hpp"
#include "ops/attention/attention.hpp"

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

}  // namespace peftrun
