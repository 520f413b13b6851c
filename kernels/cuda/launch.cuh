#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <cstdint>
#include <stdexcept>
#include <string>

namespace peftrun::kernels::cuda {

constexpr int kWarpSize = 32;
constexpr int kBlockThreads = 256;

__host__ __device__ constexpr int64_t divide_up(int64_t count, int64_t size) {
  return (count + size - 1) / size;
}

inline void throw_on_error(cudaError_t error, const char* what) {
  if (error != cudaSuccess)
    throw std::runtime_error(std::string("CUDA: ") + what + ": " + cudaGetErrorString(error));
}

struct Grid {
  int64_t blocks;  // As many as there is work for. A kernel loops if it is given fewer.
  int threads = kBlockThreads;
  int shared_floats = 0;
};

// One thread for each item.
inline Grid grid_for_items(int64_t items) { return {divide_up(items, kBlockThreads)}; }

// The items of a thread are first_item(), first_item() + item_step(), and so on.
__device__ inline int64_t first_item() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }
__device__ inline int64_t item_step() { return int64_t{gridDim.x} * blockDim.x; }

// The block's shared memory, of Grid::shared_floats elements.
extern __shared__ __align__(256) float block_memory[];

struct Queue {
  cudaStream_t stream;
  int64_t max_blocks;

  template <class... Arguments>
  void launch(const char* name, void (*kernel)(Arguments...), const Grid& grid,
              const Arguments&... arguments) const {
    if (grid.blocks == 0) return;
    cudaLaunchConfig_t config{};
    config.gridDim = dim3(static_cast<unsigned>(std::min(grid.blocks, max_blocks)));
    config.blockDim = dim3(grid.threads);
    config.dynamicSmemBytes = grid.shared_floats * sizeof(float);
    config.stream = stream;
    throw_on_error(cudaLaunchKernelEx(&config, kernel, arguments...), name);
  }
};

}  // namespace peftrun::kernels::cuda
