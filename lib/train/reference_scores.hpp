#pragma once

#include <span>

#include "data/dataset.hpp"
#include "device/compute.hpp"

namespace peftrun {

// The log-probabilities that DPO's reference has given a data set's answers. It never changes, so it need
// score a pair only once. Every rank keeps the same.
class ReferenceScores {
 public:
  // Empty for a data set that has no pairs.
  explicit ReferenceScores(const Dataset& dataset);

  // Float64 [examples, 2] on the host; undefined unless all are known.
  Tensor find(std::span<const int64_t> examples) const;
  void keep(std::span<const int64_t> examples, const Tensor& scores);

  // Float64 [pairs, 2] on the host, with NaN for what is not known.
  const Tensor& table() const { return table_; }

 private:
  Tensor table_;
};

}  // namespace peftrun
