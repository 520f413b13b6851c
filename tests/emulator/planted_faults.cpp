// Stands between a program and the emulator, and plants the fault that EMULATOR_FAULT names in the program's
// calls. Tests then see whether the emulator or the program notices.
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <nccl.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <thread>

#include "emulator/fail.hpp"

namespace {

bool is_set_to(const char* variable, std::string_view value) {
  const char* actual = std::getenv(variable);
  return actual != nullptr && actual == value;
}

bool is_planted(std::string_view fault) { return is_set_to("EMULATOR_FAULT", fault); }

// A test of a fault that was never planted could pass for nothing.
[[gnu::constructor]] void refuse_an_unknown_fault() {
  const auto faults = {
      "compute-does-not-wait", "transfer-does-not-wait", "overrun",           "hung-norm",  "slow-norm",
      "skipped-collective",    "no-peer-access",         "no-virtual-memory", "old-driver", "unknown-call"};
  if (std::ranges::any_of(faults, is_planted)) return;
  std::fputs("emulator: EMULATOR_FAULT names none of the faults in planted_faults.cpp\n", stderr);
  std::_Exit(emulator::kFaultExitCode);
}

template <typename Function>
Function* emulated(Function& /*ours*/, const char* name) {
  return reinterpret_cast<Function*>(::dlsym(RTLD_NEXT, name));
}

// Work on the default stream that never ends. The host spins behind it, as CUDA's does.
void queue_endless_work() {
  const cudaHostFn_t spin = [](void* /*unused*/) {
    while (std::getenv("EMULATOR_FAULT") != nullptr) continue;
  };
  cudaLaunchHostFunc(nullptr, spin, nullptr);
}

void queue_slow_work() {
  const cudaHostFn_t pause = [](void* /*unused*/) {
    std::this_thread::sleep_for(std::chrono::milliseconds(150));
  };
  cudaLaunchHostFunc(nullptr, pause, nullptr);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

// compute-does-not-wait: for a gather or a copy. transfer-does-not-wait: for the compute before it.
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  if (is_planted(stream == nullptr ? "compute-does-not-wait" : "transfer-does-not-wait")) return cudaSuccess;
  return emulated(cudaStreamWaitEvent, __func__)(stream, event, flags);
}

// overrun: LibTorch's kernel that fills a tensor, whose first argument is the count, writes one element more.
// hung-norm, slow-norm: our norm's kernels never end, or take 0.15 s.
cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* configuration, const void* kernel,
                                void** arguments) {
  const char* name = "";
  cudaFuncGetName(&name, kernel);
  const auto is_named = [&](const char* part) { return std::strstr(name, part) != nullptr; };
  if (is_planted("overrun") && is_named("FillFunctorId")) ++*static_cast<int*>(arguments[0]);
  if (is_planted("hung-norm") && is_named("peftrun") && is_named("Norm")) queue_endless_work();
  if (is_planted("slow-norm") && is_named("peftrun") && is_named("Norm")) queue_slow_work();
  return emulated(cudaLaunchKernelExC, __func__)(configuration, kernel, arguments);
}

// skipped-collective: rank 1 leaves out its reduce-scatters.
ncclResult_t ncclReduceScatter(const void* whole, void* part, size_t count, ncclDataType_t type,
                               ncclRedOp_t operation, ncclComm_t comm, cudaStream_t stream) {
  if (is_planted("skipped-collective") && is_set_to("PMIX_RANK", "1")) return ncclSuccess;
  return emulated(ncclReduceScatter, __func__)(whole, part, count, type, operation, comm, stream);
}

// no-peer-access: NCCL fails to share host memory between two GPUs.
ncclResult_t ncclCommInitRank(ncclComm_t* comm, int size, ncclUniqueId id, int rank) {
  return is_planted("no-peer-access") ? ncclUnhandledCudaError
                                      : emulated(ncclCommInitRank, __func__)(comm, size, id, rank);
}

const char* ncclGetLastError(ncclComm_t comm) {
  return is_planted("no-peer-access")
             ? "Cuda failure 217 'peer access is not supported between these two devices'"
             : emulated(ncclGetLastError, __func__)(comm);
}

// no-virtual-memory: as on some vGPUs.
CUresult cuMemAddressReserve(CUdeviceptr* begin, size_t bytes, size_t alignment, CUdeviceptr wanted,
                             unsigned long long flags) {
  if (is_planted("no-virtual-memory")) return CUDA_ERROR_NOT_SUPPORTED;
  return emulated(cuMemAddressReserve, __func__)(begin, bytes, alignment, wanted, flags);
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  if (error != CUDA_ERROR_NOT_SUPPORTED) return emulated(cuGetErrorString, __func__)(error, text);
  *text = "operation not supported";
  return CUDA_SUCCESS;
}

// old-driver: one for CUDA 12.4, as the runtime reports it.
cudaError_t cudaGetDeviceCount(int* count) {
  return is_planted("old-driver") ? cudaErrorInsufficientDriver
                                  : emulated(cudaGetDeviceCount, __func__)(count);
}

cudaError_t cudaDriverGetVersion(int* version) {
  if (!is_planted("old-driver")) return emulated(cudaDriverGetVersion, __func__)(version);
  *version = 12040;
  return cudaSuccess;
}

// unknown-call: at a step's end, the program makes a call that the emulator lacks.
cudaError_t cudaDeviceSynchronize() {
  if (is_planted("unknown-call")) cudaStreamBeginCapture(nullptr, cudaStreamCaptureModeGlobal);
  return emulated(cudaDeviceSynchronize, __func__)();
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
