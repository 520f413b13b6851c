#include "train/reference_scores.hpp"

#include <ATen/ops/full.h>

#include <limits>

namespace peftrun {

ReferenceScores::ReferenceScores(const Dataset& dataset)
    : table_(at::full({!dataset.empty() && dataset[0].is_pair() ? dataset.size() : 0, 2},
                      std::numeric_limits<double>::quiet_NaN(), at::kDouble)) {}

Tensor ReferenceScores::find(std::span<const int64_t> examples) const {
  const Tensor scores = table_.index_select(0, upload(examples, at::kCPU));
  return scores.isfinite().all().item<bool>() ? scores : Tensor();
}

void ReferenceScores::keep(std::span<const int64_t> examples, const Tensor& scores) {
  table_.index_copy_(0, upload(examples, at::kCPU), scores.cpu());
}

}  // namespace peftrun
