#pragma once

#include "adapter/setup/plan.hpp"
#include "planner/memory_settings.hpp"

// What lower layers need of a config. Each throws InputError for settings that cannot work together.
namespace peftrun {

// The config must outlive the result.
AdapterRequest adapter_request(const Config& config);

MemorySettings memory_settings(const Config& config);

// The ranks that share one copy of the base.
int shard_group_size(const Config& config, int ranks, int ranks_per_host);

}  // namespace peftrun
