#pragma once

#include "ops/linear/block_matmul.hpp"

namespace peftrun {

// Of 16-bit elements: cuBLAS is fastest if rows start at multiples of 128 bytes.
constexpr int64_t kBestPitch = 64;

// [rows, columns], with room for a low-rank factor both beside it and below it.
Tensor room_to_keep(int64_t rows, int64_t columns, int64_t rank, const Compute& compute);
// Dequantizes into `place`, which has the matrix's shape.
void unpack(const BlockMatrix& weights, const Tensor& place);

// A BlockMatmul by LibTorch's GEMMs, on dequantized weights. An undefined `y` is allocated, after the
// weights: the memory plan's allowance for fragmentation is fitted to that order.
Tensor multiply_unpacked(const BlockMatmul& matmul, Tensor y);

}  // namespace peftrun
