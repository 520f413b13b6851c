#pragma once

#include <optional>
#include <string>
#include <vector>

// What the environment asks of LibTorch's GPU allocator. A build without CUDA reads it too, to plan for GPUs.
namespace peftrun {

struct AllocatorOptions {
  std::optional<bool> expandable_segments;  // Set if the user chose them, or chose another allocator.
  std::vector<std::string> unplanned;       // Those that make it hold more than the memory plan counts.

  // From PYTORCH_CUDA_ALLOC_CONF, or else PYTORCH_ALLOC_CONF.
  static AllocatorOptions from_environment();
};

// Whether a GPU of this host will have expandable segments, as far as is known without one.
bool expects_expandable_segments();

}  // namespace peftrun
