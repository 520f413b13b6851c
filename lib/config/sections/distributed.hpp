#pragma once

#include "config/values/devices.hpp"

namespace peftrun {

struct DistributedConfig {
  DeviceChoice device{};
  ShardOver shard_over;
  Offload offload{};
  KernelChoice kernels{};
  double timeout_seconds{};
};

}  // namespace peftrun
