// Stands between a program and the emulator, and plants the fault that EMULATOR_FAULT names in the program's
// calls. Tests then see whether the emulator or the program notices.
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <nccl.h>

#include <cstdlib>
#include <cstring>
#include <string_view>

namespace {

bool is_set_to(const char* variable, std::string_view value) {
  const char* actual = std::getenv(variable);
  return actual != nullptr && actual == value;
}

bool is_planted(std::string_view fault) { return is_set_to("EMULATOR_FAULT", fault); }

template <typename Function>
Function* emulated(Function& /*ours*/, const char* name) {
  return reinterpret_cast<Function*>(::dlsym(RTLD_NEXT, name));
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
cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* configuration, const void* kernel,
                                void** arguments) {
  const char* name = "";
  if (is_planted("overrun")) cudaFuncGetName(&name, kernel);
  if (std::strstr(name, "FillFunctorId") != nullptr) ++*static_cast<int*>(arguments[0]);
  return emulated(cudaLaunchKernelExC, __func__)(configuration, kernel, arguments);
}

// skipped-collective: rank 1 leaves out its reduce-scatters.
ncclResult_t ncclReduceScatter(const void* whole, void* part, size_t count, ncclDataType_t type,
                               ncclRedOp_t operation, ncclComm_t comm, cudaStream_t stream) {
  if (is_planted("skipped-collective") && is_set_to("PMIX_RANK", "1")) return ncclSuccess;
  return emulated(ncclReduceScatter, __func__)(whole, part, count, type, operation, comm, stream);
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

// hang: the first step's GPU work never ends, and the host spins behind it, as CUDA's does.
// unknown-call: there the program makes a call that the emulator lacks.
cudaError_t cudaDeviceSynchronize() {
  if (is_planted("hang")) {
    const cudaHostFn_t spin = [](void* /*unused*/) {
      while (is_planted("hang")) continue;
    };
    cudaLaunchHostFunc(nullptr, spin, nullptr);
  }
  if (is_planted("unknown-call")) cudaStreamBeginCapture(nullptr, cudaStreamCaptureModeGlobal);
  return emulated(cudaDeviceSynchronize, __func__)();
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
