#pragma once

#include <string>

#include "adapter/frozen_model.hpp"
#include "merge/merge_progress.hpp"
#include "merge/merge_target.hpp"

namespace peftrun {

// The same tensor, whose every read counts as progress.
LazyTensor reporting_reads(LazyTensor tensor, MergeProgress& progress);

// A tensor of a merged model: `transform` of the rows of `source`.
struct MergedTensor {
  LazyTensor source;
  RowTransform transform;  // Empty if the rows stay as they are.

  // `name` is the module's weight or bias. If the target quantizes the weight, this holds it whole.
  static MergedTensor open(const FrozenModel& model, const MergeTarget& target, const Module& module,
                           const std::string& name, MergeProgress& progress);
};

}  // namespace peftrun
