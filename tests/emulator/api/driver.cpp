// The driver's calls, which LibTorch looks up by name: contexts, and the virtual memory of expandable
// segments.
#include <cuda.h>
#include <dlfcn.h>

#include <array>
#include <string>
#include <utility>
#include <vector>

#include "emulator/api/device.hpp"
#include "emulator/fail.hpp"
#include "emulator/memory.hpp"
#include "emulator/streams.hpp"
#include "emulator/tensors.hpp"

namespace emulator {
namespace {

// LibTorch looks up more calls than it makes, so one that is lacking fails only when it is made.
std::vector<std::string>& lacking_calls() {
  static auto* const names = new std::vector<std::string>;
  return *names;
}

template <size_t... Indices>
constexpr auto make_stand_ins(std::index_sequence<Indices...> /*indices*/) {
  return std::array<void (*)(), sizeof...(Indices)>{
      [] { fail_for_lack_of(lacking_calls()[Indices].c_str()); }...};
}

void* stand_in_for(const char* call) {
  static constexpr auto kStandIns = make_stand_ins(std::make_index_sequence<64>());
  if (lacking_calls().size() == kStandIns.size()) fail_for_lack_of(call);
  lacking_calls().emplace_back(call);
  return reinterpret_cast<void*>(kStandIns[lacking_calls().size() - 1]);
}

}  // namespace

extern "C" {

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned /*version*/,
                                             unsigned long long /*flags*/,
                                             cudaDriverEntryPointQueryResult* result) {
  const auto lock = lock_gpu();
  *function = ::dlsym(RTLD_DEFAULT, name);
  if (*function == nullptr) *function = stand_in_for(name);
  if (result != nullptr) *result = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* is_active) {
  *flags = 0;
  *is_active = has_context(device) ? 1 : 0;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = reinterpret_cast<CUcontext>(&Memory::instance());  // Callers only ask whether there is one.
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int index) {
  *device = index;
  return CUDA_SUCCESS;
}

// Virtual memory is there, and no other optional feature.
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice /*device*/) {
  *value = attribute == CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED ? 1 : 0;
  return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr* begin, size_t bytes, size_t /*alignment*/, CUdeviceptr /*wanted*/,
                             unsigned long long /*flags*/) {
  follow_libtorch_tensors();
  const auto lock = lock_gpu();
  *begin = address_of(Memory::instance().reserve(bytes));
  return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr /*begin*/, size_t /*bytes*/) { return CUDA_SUCCESS; }

// A handle is its size.
CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t bytes,
                     const CUmemAllocationProp* /*properties*/, unsigned long long /*flags*/) {
  const auto lock = lock_gpu();
  *handle = bytes;
  return Memory::instance().take(bytes) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  const auto lock = lock_gpu();
  Memory::instance().give_back(handle);
  return CUDA_SUCCESS;
}

// Mapping opens nothing: the tensors inside do.
CUresult cuMemMap(CUdeviceptr /*begin*/, size_t /*bytes*/, size_t /*offset*/,
                  CUmemGenericAllocationHandle /*handle*/, unsigned long long /*flags*/) {
  return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr /*begin*/, size_t /*bytes*/, const CUmemAccessDesc* /*access*/,
                        size_t /*count*/) {
  return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr begin, size_t bytes) {
  const auto lock = lock_gpu();
  Memory::instance().discard_contents(std::bit_cast<const void*>(begin), bytes);
  return CUDA_SUCCESS;
}
}

}  // namespace emulator
