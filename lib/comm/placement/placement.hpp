#pragma once

#include <span>
#include <string>

#include "comm/world.hpp"
#include "config/values/devices.hpp"
#include "device/gpu.hpp"

namespace peftrun {

// Which of its `visible` GPUs a rank takes: that of its index on the host, or the only one that a scheduler
// shows it. Throws InputError if there are too few.
int gpu_index(int visible, int index_on_host, int ranks_on_host);

// Throws InputError if two ranks took one GPU. `uuids` is by rank.
void check_distinct_gpus(std::span<const std::string> uuids);

// Settles this rank's device and compute type, the same kind on every rank, and opens its GPU if it takes
// one. A job that is meant to have GPUs and finds none is refused; `cpu_option` is how this command's user
// asks for the CPU. All ranks must call it.
Compute place_rank(World& world, DeviceChoice device, Precision precision, KernelChoice kernels,
                   std::string_view cpu_option = "distributed.device=cpu");

bool computes_bfloat16(const GpuInfo& info);

// model.dtype, with `auto` resolved to the device's fastest.
at::ScalarType dtype_for(Precision precision, bool on_gpu, bool has_bfloat16);

// All ranks must call it.
bool all_have_bfloat16(World& world, at::Device device);

// "NVIDIA L4 (GPU 1, sm_89, 22.0 GiB)" or "CPU (AVX2, 2 threads)".
std::string describe_device(at::Device device);

}  // namespace peftrun
