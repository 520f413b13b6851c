// Checks the CUDA kernels on the first visible GPU.
#include <cuda_runtime_api.h>

#include <iostream>

#include "kernels/cuda/backend.hpp"
#include "tests/kernels/report.hpp"

int main() {
  using namespace peftrun::kernels;
  constexpr int kSkipped = 77;

  int devices = 0;
  int driver_version = 0;  // Stays 0 where no driver is installed. One that is too old is a failure.
  cudaDriverGetVersion(&driver_version);
  cudaError_t error = cudaGetDeviceCount(&devices);
  if (driver_version == 0 || error == cudaErrorNoDevice || error == cudaErrorStubLibrary) {
    std::cout << "skipped: there is no GPU\n";
    return kSkipped;
  }
  cudaDeviceProp device{};
  cudaStream_t stream = nullptr;
  if (error == cudaSuccess) error = cudaGetDeviceProperties(&device, 0);
  if (error == cudaSuccess) error = cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  if (error != cudaSuccess) {
    std::cout << "cannot use the GPU: " << cudaGetErrorString(error) << '\n';
    return 1;
  }
  std::cout << device.name << ", sm_" << device.major << device.minor << '\n';

  const auto memory = make_cuda_memory(stream);
  bool ok = report("full grids", check_backend(make_cuda_backend(stream), *memory));
  ok &= report("grids of 3 blocks", check_backend(make_cuda_backend(stream, 3), *memory));
  // This is the pass in which compute-sanitizer can see a stray read.
  ok &= report("no canaries", check_backend(make_cuda_backend(stream), *memory, Guards::kNone));
  cudaStreamDestroy(stream);
  return ok ? 0 : 1;
}
