#pragma once

#include "data/load.hpp"
#include "engine/sharded_model.hpp"
#include "report/metrics.hpp"
#include "run/output_folder.hpp"
#include "train/stop_rule.hpp"

namespace peftrun {

struct TrainingOutcome {
  History history;  // From the run's first step, whichever process took it.
  int64_t planned_steps = 0;
  std::string stopped_by;  // Empty if the run reached its end.
};

// The train and evaluate phases: from the output folder's checkpoint, if it has one, to the plan's end or a
// request to stop, with evaluations and checkpoints between. It ends on a checkpoint. Only the root has an
// `output`. All ranks must call it.
TrainingOutcome train_adapter(const RunInfo& info, const Datasets& data, ShardedModel& model,
                              OutputFolder* output, const StopRule& stop, World& world);

}  // namespace peftrun
