#pragma once

#include "config/objectives/dpo.hpp"
#include "device/compute.hpp"
#include "train/scores.hpp"

namespace peftrun {

constexpr int64_t kDpoSums = 1 + std::ssize(kPreferenceFields);

struct DpoTerms {
  Tensor sums;    // [kDpoSums]: over the pairs, the loss and then each of kPreferenceFields.
  Tensor slopes;  // [pairs, 2]: the derivative of a pair's loss by each side's log-probability.
};

// All are float64 [pairs, 2], the chosen side first: the answers' log-probabilities under the model and under
// the reference, and their numbers of targets.
DpoTerms dpo_terms(const DpoConfig& config, const Tensor& policy, const Tensor& reference,
                   const Tensor& lengths);

// `sums` are DpoTerms::sums, added up over all `pairs`.
Scores dpo_scores(const Tensor& sums, int64_t pairs);

}  // namespace peftrun
