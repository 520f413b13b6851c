// The runtime's kernels, and the entry points that nvcc's generated code calls.
#include <algorithm>
#include <optional>
#include <vector>

#include "emulator/api/device.hpp"
#include "emulator/dry/known_work.hpp"
#include "emulator/dry/results.hpp"
#include "emulator/dry/traffic.hpp"
#include "emulator/fail.hpp"
#include "emulator/kernels.hpp"
#include "emulator/memory.hpp"
#include "emulator/streams.hpp"
#include "emulator/trace.hpp"

namespace emulator {
namespace {

constexpr int kMostBlockThreads = 1024;

// What nvcc embeds for a translation unit.
struct FatBinaryWrapper {
  int magic;
  int version;
  const void* header;
};

// Those of <<<...>>>, which nest when an argument launches a kernel.
thread_local std::vector<cudaLaunchConfig_t> pushed_configurations;

bool fits(const dim3& size, const dim3& limit) {
  return size.x - 1 < limit.x && size.y - 1 < limit.y && size.z - 1 < limit.z;
}

void execute(ptx::Kernel& code, const ptx::Launch& launch, const std::vector<std::byte>& arguments) {
  try {
    code.run(launch, arguments, Memory::instance());
  } catch (const ptx::Fault& fault) {
    fail("{}", fault.what());
  }
}

}  // namespace

extern "C" {

void** __cudaRegisterFatBinary(void* wrapper) {
  return reinterpret_cast<void**>(new FatBinary{static_cast<const FatBinaryWrapper*>(wrapper)->header});
}

void __cudaRegisterFunction(void** binary, const char* host_function, char* /*device_function*/,
                            const char* name, int /*thread_limit*/, uint3* /*thread*/, uint3* /*block*/,
                            dim3* /*block_size*/, dim3* /*grid_size*/, int* /*warp_size*/) {
  const auto lock = lock_gpu();
  Kernel::add(host_function, *reinterpret_cast<FatBinary*>(binary), name);
}

// The interpreter finds a module's variables in its PTX, and modules stay loaded.
void __cudaRegisterVar() {}
void __cudaRegisterFatBinaryEnd() {}
void __cudaUnregisterFatBinary() {}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream) {
  pushed_configurations.push_back({grid, block, shared_bytes, stream});
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes, cudaStream_t* stream) {
  const cudaLaunchConfig_t& pushed = pushed_configurations.back();
  *grid = pushed.gridDim;
  *block = pushed.blockDim;
  *shared_bytes = pushed.dynamicSmemBytes;
  *stream = pushed.stream;
  pushed_configurations.pop_back();
  return cudaSuccess;
}

// A kernel's handle is its host function.
cudaError_t __cudaGetKernel(const void** handle, const void* host_function) {
  *handle = host_function;
  return cudaSuccess;
}

// Every launch comes here.
cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* configuration, const void* function,
                                void** arguments) {
  const auto lock = lock_gpu();
  use_device();
  Kernel& kernel = Kernel::of(function);
  const dim3 grid = configuration->gridDim;
  const dim3 block = configuration->blockDim;
  if (configuration->numAttrs > 0) fail("launch attributes are not emulated: {}", kernel.mangled_name());
  if (!fits(grid, {0x7fffffff, 0xffff, 0xffff}) || !fits(block, {1024, 1024, 64}) ||
      block.x * block.y * block.z > kMostBlockThreads)
    return record_error(cudaErrorInvalidConfiguration);
  if (configuration->dynamicSmemBytes > kernel.dynamic_shared_limit)
    return record_error(cudaErrorInvalidValue);

  const ptx::Launch launch{
      {grid.x, grid.y, grid.z}, {block.x, block.y, block.z}, configuration->dynamicSmemBytes};
  Stream& stream = Stream::of(configuration->stream);
  const std::optional<KnownWork> work = known_work(kernel.mangled_name(), arguments);
  if (is_traced() && work) {
    trace("launch",
          R"("stream":{},"kernel":{},"grid":[{},{},{}],"bytes":{},"weight_bytes":{},"flops":{},"float32":{})",
          stream.id(), kernel.trace_id(), grid.x, grid.y, grid.z, work->bytes, work->weight_bytes,
          work->flops, work->is_float32);
  } else if (is_traced()) {
    trace("launch", R"("stream":{},"kernel":{},"grid":[{},{},{}],"bytes":{})", stream.id(), kernel.trace_id(),
          grid.x, grid.y, grid.z,
          settings().measures_traffic ? sample_traffic(kernel, launch, arguments) : 0);
  }
  if (settings().is_dry) {
    note_launch(kernel.mangled_name(), arguments);
    if (work && work->reads_offsets) forget_top_k();
  } else {
    stream.enqueue([launch, &code = kernel.code(), copied = kernel.copy_arguments(arguments)] {
      execute(code, launch, copied);
    });
  }
  return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void* function, dim3 grid, dim3 block, void** arguments,
                             size_t shared_bytes, cudaStream_t stream) {
  const cudaLaunchConfig_t configuration{grid, block, shared_bytes, stream};
  return cudaLaunchKernelExC(&configuration, function, arguments);
}

cudaError_t __cudaLaunchKernel(const void* handle, dim3 grid, dim3 block, void** arguments,
                               size_t shared_bytes, cudaStream_t stream) {
  return cudaLaunchKernel(handle, grid, block, arguments, shared_bytes, stream);
}

cudaError_t cudaFuncGetName(const char** name, const void* function) {
  const auto lock = lock_gpu();
  *name = Kernel::of(function).mangled_name();
  return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void* function, cudaFuncAttribute attribute, int value) {
  const auto lock = lock_gpu();
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize)
    fail("cudaFuncSetAttribute {} is not emulated", static_cast<int>(attribute));
  if (value > libtorch_gpu().shared_bytes) return record_error(cudaErrorInvalidValue);
  Kernel::of(function).dynamic_shared_limit = value;
  return cudaSuccess;
}

// Only ptxas knows a kernel's registers, so they never limit it here.
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* /*function*/) {
  *attributes = {.maxThreadsPerBlock = kMostBlockThreads,
                 .numRegs = 32,
                 .ptxVersion = libtorch_gpu().capability,
                 .binaryVersion = libtorch_gpu().capability};
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void* /*function*/,
                                                                   int threads, size_t /*shared_bytes*/,
                                                                   unsigned /*flags*/) {
  *blocks = libtorch_gpu().threads_per_multiprocessor / threads;
  return cudaSuccess;
}
}

}  // namespace emulator
