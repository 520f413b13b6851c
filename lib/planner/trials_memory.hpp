#pragma once

#include <deque>
#include <span>

#include "planner/memory_model.hpp"

namespace peftrun {

// The trials [first, end) of a sweep, which are trained together.
struct Wave {
  size_t first = 0;
  size_t end = 0;

  size_t size() const { return end - first; }
};

// One job, or the trials of a sweep, which all follow one MemoryPlan. Without a wave, each figure is
// MemoryModel's for the most demanding trial on its own. The shapes must outlive it.
class TrialsMemory {
 public:
  TrialsMemory(std::span<const JobShape> trials, const MemorySettings& settings, const Machine& machine);

  const Machine& machine() const { return models_.front().machine(); }
  size_t size() const { return models_.size(); }

  Footprint footprint(const MemoryPlan& plan) const;
  Footprint footprint_when_full(const MemoryPlan& plan) const;
  int64_t micro_batches(const MemoryPlan& plan) const;
  int64_t passes(const MemoryPlan& plan) const;
  int64_t tokens_per_training_pass(const MemoryPlan& plan) const;

  Footprint footprint(const MemoryPlan& plan, Wave wave) const;
  Traffic traffic(const MemoryPlan& plan, Wave wave) const;

 private:
  std::deque<MemoryModel> models_;
};

}  // namespace peftrun
