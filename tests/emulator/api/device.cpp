// The runtime's devices and errors.
#include "emulator/api/device.hpp"

#include <link.h>

#include <algorithm>
#include <atomic>
#include <span>
#include <utility>

#include "emulator/fail.hpp"
#include "emulator/trace.hpp"

namespace emulator {
namespace {

thread_local int current_device = 0;
thread_local cudaError_t last_error = cudaSuccess;
std::atomic<uint64_t> contexts = 0;  // A bit for each device.

bool exists(int device) { return device >= 0 && device < std::ssize(settings().visible); }

// As opposed to a shared library. The loader lists the program first.
bool is_in_program(const void* code) {
  const auto check = [](dl_phdr_info* program, size_t /*size*/, void* address) {
    const uint64_t offset = reinterpret_cast<uint64_t>(address) - program->dlpi_addr;
    const auto holds = [&](const Elf64_Phdr& segment) { return offset - segment.p_vaddr < segment.p_memsz; };
    return std::ranges::any_of(std::span(program->dlpi_phdr, program->dlpi_phnum), holds) ? 1 : -1;
  };
  return ::dl_iterate_phdr(check, const_cast<void*>(code)) == 1;
}

cudaDeviceProp properties_of(const GpuModel& gpu, int device) {
  cudaDeviceProp properties{};
  settings().gpu.name.copy(properties.name, sizeof properties.name - 1);
  properties.pciBusID = settings().visible[device] + 1;
  properties.uuid.bytes[15] = static_cast<char>(properties.pciBusID);
  properties.totalGlobalMem = settings().gpu.memory_bytes;
  properties.major = gpu.capability / 10;
  properties.minor = gpu.capability % 10;
  properties.multiProcessorCount = gpu.multiprocessors;
  properties.maxThreadsPerMultiProcessor = gpu.threads_per_multiprocessor;
  properties.maxBlocksPerMultiProcessor = gpu.threads_per_multiprocessor == 2048 ? 32 : 16;
  properties.sharedMemPerBlock = 48 * kKiB;
  properties.sharedMemPerBlockOptin = gpu.shared_bytes;
  properties.sharedMemPerMultiprocessor = gpu.shared_bytes + (gpu.capability >= 80 ? kKiB : 0);
  properties.warpSize = 32;
  properties.maxThreadsPerBlock = 1024;
  std::ranges::copy(std::array{1024, 1024, 64}, properties.maxThreadsDim);
  std::ranges::copy(std::array{0x7fffffff, 0xffff, 0xffff}, properties.maxGridSize);
  properties.regsPerBlock = properties.regsPerMultiprocessor = 64 * kKiB;
  properties.l2CacheSize = 4 * kMiB;
  properties.unifiedAddressing = properties.canMapHostMemory = 1;
  return properties;
}

int64_t attribute_of(const cudaDeviceProp& properties, cudaDeviceAttr attribute) {
  const std::pair<cudaDeviceAttr, int64_t> known[]{
      {cudaDevAttrComputeCapabilityMajor, properties.major},
      {cudaDevAttrComputeCapabilityMinor, properties.minor},
      {cudaDevAttrMultiProcessorCount, properties.multiProcessorCount},
      {cudaDevAttrMaxThreadsPerMultiProcessor, properties.maxThreadsPerMultiProcessor},
      {cudaDevAttrMaxBlocksPerMultiprocessor, properties.maxBlocksPerMultiProcessor},
      {cudaDevAttrMaxRegistersPerMultiprocessor, properties.regsPerMultiprocessor},
      {cudaDevAttrMaxSharedMemoryPerMultiprocessor, properties.sharedMemPerMultiprocessor},
      {cudaDevAttrMaxSharedMemoryPerBlock, properties.sharedMemPerBlock},
      {cudaDevAttrMaxSharedMemoryPerBlockOptin, properties.sharedMemPerBlockOptin},
      {cudaDevAttrMaxThreadsPerBlock, properties.maxThreadsPerBlock},
      {cudaDevAttrMaxGridDimX, properties.maxGridSize[0]},
      {cudaDevAttrWarpSize, properties.warpSize}};
  for (const auto& [name, value] : known) {
    if (name == attribute) return value;
  }
  fail("cudaDeviceGetAttribute {} is not emulated", static_cast<int>(attribute));
}

}  // namespace

cudaError_t record_error(cudaError_t error) { return last_error = error; }

bool has_context(int device) { return (contexts >> device & 1U) != 0; }

void use_device() {
  if (has_context(current_device)) return;
  contexts |= uint64_t{1} << current_device;
  trace("context", R"("device":{})", current_device);
}

// The kernels that LibTorch picks for sm_75 are empty in its PTX. So where kernels run it is told of sm_86,
// while the program still chooses as for sm_75.
const GpuModel& libtorch_gpu() {
  return settings().gpu.capability < 80 && !settings().is_dry ? gpu_model("rtx3090") : settings().gpu;
}

extern "C" {

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return last_error; }

cudaError_t cudaRuntimeGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int* version) { return cudaRuntimeGetVersion(version); }

cudaError_t cudaGetDeviceCount(int* count) {
  *count = static_cast<int>(settings().visible.size());
  return *count > 0 ? cudaSuccess : record_error(cudaErrorNoDevice);
}

cudaError_t cudaGetDevice(int* device) {
  *device = current_device;
  return exists(current_device) ? cudaSuccess : record_error(cudaErrorNoDevice);
}

cudaError_t cudaSetDevice(int device) {
  if (!exists(device)) return record_error(cudaErrorInvalidDevice);
  current_device = device;
  use_device();
  return cudaSuccess;
}

// Only for a context that was opened and not used: memory and streams are not released.
cudaError_t cudaDeviceReset() {
  contexts &= ~(uint64_t{1} << current_device);
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  if (!exists(device)) return record_error(cudaErrorInvalidDevice);
  *properties =
      properties_of(is_in_program(__builtin_return_address(0)) ? settings().gpu : libtorch_gpu(), device);
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  if (!exists(device)) return record_error(cudaErrorInvalidDevice);
  *value = static_cast<int>(attribute_of(properties_of(libtorch_gpu(), device), attribute));
  return cudaSuccess;
}
}

}  // namespace emulator
