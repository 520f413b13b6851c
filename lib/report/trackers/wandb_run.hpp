#pragma once

#include <memory>

#include "report/trackers/remote_run.hpp"

namespace peftrun {

// Throws InputError unless Python can import the client. It sends nothing.
void check_wandb();

// Throws InputError if Python cannot be started.
std::unique_ptr<RemoteRun> wandb_run(const RunDescription& run);

}  // namespace peftrun
