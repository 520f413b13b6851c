#pragma once

#include <cstdint>
#include <optional>

#include "config/values/devices.hpp"

namespace peftrun {

struct DistributedConfig {
  DeviceChoice device{};
  ShardOver shard_over;
  Offload offload{};
  std::optional<int64_t> expert_units;  // Unset for auto.
  KernelChoice kernels{};
  double timeout_seconds{};
};

}  // namespace peftrun
