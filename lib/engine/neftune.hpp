#pragma once

#include "data/batching/packing.hpp"
#include "device/compute.hpp"

namespace peftrun {

// The bound of NEFTune's noise, alpha / sqrt(length x width), as float32 [tokens]. Undefined if alpha is 0.
// The length is the example's own. A pair's is that of its longer side, since the two may share their prompt.
Tensor neftune_bounds(const PackedBatch& batch, double alpha, int64_t width, at::Device device);

}  // namespace peftrun
