#pragma once

#include "device/compute.hpp"

// Matmuls that record no graph: by LibTorch on a GPU, or for a 16-bit type that the processor has,
// and otherwise by kernels/. The factors are of the compute type, and may be transposed or be parts of wider
// matrices.
namespace peftrun {

Tensor gemm(const Tensor& left, const Tensor& right);

// The same into `result`, whose rows are contiguous and of the compute type.
void gemm_into(const Tensor& result, const Tensor& left, const Tensor& right);

// The same, not rounded to the compute type where the device allows.
Tensor float_gemm(const Tensor& left, const Tensor& right);

// total += scale * left right, where `total` is of the compute type or float32, and its rows are contiguous.
void add_gemm(const Tensor& total, const Tensor& left, const Tensor& right, double scale = 1);

}  // namespace peftrun
