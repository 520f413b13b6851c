#pragma once

#include <optional>
#include <string>

#include "comm/world.hpp"
#include "job/job.hpp"

namespace peftrun {

// What a run fixed at its first launch, and keeps when it resumes. It is empty for a new run.
struct ResumeState {
  bool finished = false;
  std::optional<int64_t> batch_ranks;  // As in Config.
  std::string commit;                  // Of a base on the hub, unless the config now names another.
  std::string template_date;           // So that the data gives the same tokens on another day.
};

// A config, seen together with the run that its output.dir may hold.
struct Launch {
  Config as_written;
  Config config;  // With a per-device batch size made a global one.
  ResumeState earlier;

  // `ranks` is the number that a new run would have. All ranks must call it.
  static Launch open(const Config& as_written, int64_t ranks, World& world);

  // Whether resuming has made it differ from a first launch on so many ranks.
  bool inherits_settings(int64_t ranks) const { return has_other_batch(ranks) || !earlier.commit.empty(); }
  // For a run that starts over after all. All ranks must call it.
  Launch afresh(World& world) const;

  // For training, at the hub's present commit.
  JobRequest request() const;

 private:
  bool has_other_batch(int64_t ranks) const { return config.batch_ranks.value_or(ranks) != ranks; }
};

}  // namespace peftrun
