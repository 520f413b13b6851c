#pragma once

#include <cstdint>
#include <memory>

#include "kernels/api/backend.hpp"
#include "kernels/memory.hpp"

// `stream` is a cudaStream_t. Its device must be the current one whenever these objects are used.
namespace peftrun::kernels {

constexpr int64_t kMaxCudaBlocks = 0x7FFFFFFF;

// Calls are queued on the stream and never wait for it; a failed launch throws std::runtime_error. A block
// loops over the work where `max_blocks` are too few, which tests provoke with a small number.
Backend make_cuda_backend(void* stream, int64_t max_blocks = kMaxCudaBlocks);

std::unique_ptr<Memory> make_cuda_memory(void* stream);

}  // namespace peftrun::kernels
