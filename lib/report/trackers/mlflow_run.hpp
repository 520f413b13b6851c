#pragma once

#include <memory>

#include "report/trackers/remote_run.hpp"

namespace peftrun {

// Both send nothing, and throw InputError if the environment names no usable server.
void check_mlflow();
std::unique_ptr<RemoteRun> mlflow_run(const RunDescription& run);

}  // namespace peftrun
