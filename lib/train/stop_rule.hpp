#pragma once

#include <optional>
#include <string>

#include "comm/world.hpp"
#include "core/stopwatch.hpp"

namespace peftrun {

// Says when this process should save and stop: on a signal to any rank, or at the limit of --stop-after.
class StopRule {
 public:
  // `limit` is a number of steps, a time from now, or "never". Unset, it is the end of any Slurm job. Throws
  // InputError.
  explicit StopRule(const std::optional<std::string>& limit);

  // Why to stop rather than begin work that, with a save after it, would take `seconds`; empty to go on. All
  // ranks must ask, and all get the same answer. A limit always allows one step, so that a requeued job moves
  // on.
  std::string reason(bool is_step, double seconds, World& world) const;

  void count_step() { ++steps_taken_; }

 private:
  void end_with_slurm_job();

  Stopwatch since_start_;
  std::optional<int64_t> steps_;
  std::optional<double> seconds_;
  std::string name_;
  int64_t steps_taken_ = 0;
};

}  // namespace peftrun
