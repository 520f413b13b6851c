#pragma once

#include <cstdint>

#include "emulator/kernels.hpp"

namespace emulator {

// An estimate of the bytes that a launch reads from device memory and writes to it. Hold lock_gpu().
int64_t sample_traffic(Kernel& kernel, const ptx::Launch& launch, void* const* arguments);

}  // namespace emulator
