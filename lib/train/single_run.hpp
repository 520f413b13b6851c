#pragma once

#include "train/scoring/answer_judge.hpp"
#include "train/stop_rule.hpp"
#include "train/training_run.hpp"

namespace peftrun {

struct TrainOptions {
  bool overwrite = false;
  std::optional<std::string> stop_after;
};

struct TrainOutcome {
  std::string summary;      // Empty unless the adapter was saved.
  std::string stop_report;  // Empty unless a signal or a limit has left work for the next launch.
};

// Loads the model, trains the run, saves and unloads. All ranks must call it.
TrainOutcome train_alone(TrainingRun& run, StopRule& stop, World& world);

}  // namespace peftrun
