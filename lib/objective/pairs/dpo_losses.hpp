#pragma once

#include "config/objectives/dpo.hpp"
#include "objective/pairs/pair_step.hpp"

namespace peftrun {

// Float64 [labels], or undefined if all are 1. Past the length of a pair's shorter answer, it is ld_alpha.
Tensor dpo_label_weights(const DpoConfig& config, const PackedBatch& batch, at::Device device);

// AOT sorts two lists of values over the whole step, and compares those that come to stand in the same place.
// From the step's [pairs, 2] log-probabilities, this gives [pairs, 3]: for each pair, the reference margin
// that its margin meets, the rejected log-ratio that its chosen one meets, and the chosen that its rejected
// meets.
Tensor aot_partners(const Tensor& policy, const Tensor& reference);

// `reference` is [pairs, 2], as policy.sums. `partners` has those pairs' rows, if a loss needs them.
PairTerms dpo_terms(const DpoConfig& config, const PairLogProbs& policy, const Tensor& reference,
                    const Tensor& partners);

}  // namespace peftrun
