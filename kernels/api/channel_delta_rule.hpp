#pragma once

#include "kernels/api/delta_rule.hpp"

// The delta rule with a decay for each channel of the key, and so for each row of S: Kimi Delta Attention
// (KDA). In the terms of delta_rule.hpp, D[i, j], a[i] and e[j] become vectors over the channels, and move
// inside the products:
//
//   pairs(X)[i, j] = X[i] . (D[i, j] * K[j]) beta[j]
//   solver = (I + the part below the diagonal of pairs(K))^-1       attention = pairs(Q)
//   Delta = solver (V - (a * K) S)      Output = (a * Q) S + attention Delta
//   the next S = a[last] * S + (e * beta * K)ᵀ Delta
//
// D[i, j] = a[i] / a[j] would make pairs() a matmul, but overflows under a strong decay. The kernels only
// ever multiply by decays.
//
// Going back, let Gq = dOutput Deltaᵀ and Gk = -dV Deltaᵀ, and let S' be the next state. A token has three
// gradients through other tokens, each of which Horner's rule gives from its first term:
//
//   by its q     a[i] * (dOutput Sᵀ)[i] + the sum over j < i of Gq[i, j] D[i, j] * beta[j] K[j]
//   by its k     -a[i] * (dV Sᵀ)[i] + the same sum with Gk
//   by beta k    e[j] * (Delta dS'ᵀ)[j] + the sum over i > j of D[i, j] * (Gq[i, j] Q[i] + Gk[i, j] K[i])
//
// A log-decay's gradient is all that passes through it. For the first token that is the row sums of S * dS.
// Each token takes away what it reads, and adds what it writes.
namespace peftrun::kernels {

// As their bases, but log_decay and its gradient are [tokens, key_width], each value head has its own key
// head, and `scratch` has channel_scratch() more floats for each token.
struct ChannelDeltaRule : DeltaRule {};
struct ChannelDeltaRuleBackward : DeltaRuleBackward {};

constexpr int64_t channel_scratch(const DeltaShape& shape) { return 4 * shape.key_width(); }

}  // namespace peftrun::kernels
