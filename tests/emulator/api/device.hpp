#pragma once

#include <cuda_runtime_api.h>

#include "emulator/settings.hpp"

namespace emulator {

// Keeps the error for cudaGetLastError(), and returns it.
cudaError_t record_error(cudaError_t error);

// Makes the current device's context, as a call that uses the device does.
void use_device();
bool has_context(int device);

// The GPU that LibTorch is told of.
const GpuModel& libtorch_gpu();

}  // namespace emulator
