#pragma once

// Where peftrun departs from LibTorch's defaults on a GPU. Set them once the GPU is current and LibTorch's
// CUDA state is set up, and before the first tensor.
namespace peftrun::cuda {

// Has the allocator grow one segment, in which freed blocks merge. With its default, a segment for each
// request, batches of varying length leave holes that no later tensor fits. The user's own choice stands.
// Returns whether they are on.
bool use_expandable_segments();

// Has cuBLAS keep float32's precision, in its operands and in its sums, whatever the environment asks for.
void keep_gemm_precision();

}  // namespace peftrun::cuda
