#pragma once

#include <cuda_runtime.h>

#include <span>

// Runs CUDA kernels on the host. A launch is checked against CUDA's limits and queued, and runs when the
// stream is synchronized. Blocks run one after another, each with shared memory full of NaN, and each thread
// is a fiber. A warp runs as far as the next barrier before another starts, and a lane as far as the next
// shuffle, which is the least overlap that CUDA allows: a missing barrier shows as a wrong result in some
// order.
//
// A barrier or shuffle that not all of its threads reach ends the program, as a sanitizer's finding does.
namespace peftrun::harness {

// Of blocks in a grid, warps in a block and lanes in a warp.
enum class Order { kAscending, kDescending, kShuffled };

void set_order(Order order);

// Runs the queued kernels, and gives how many of an array's bytes they requested through __ldg.
int64_t count_reads(std::span<const std::byte> array);

// The only stream that is accepted, so that work put on the default stream fails.
cudaStream_t stream();

}  // namespace peftrun::harness
