#pragma once

#include "ops/linear/block_matmul.hpp"

namespace peftrun {

// Whether a low-rank term joins the base's GEMM, as [x, low] [W, B]ᵀ. That copies x, where a second GEMM
// would read and write the result again. `copies_weights` is set if W would otherwise be read where it lies.
bool joins_low_rank(int64_t rows, int64_t depth, int64_t width, int64_t rank, bool copies_weights);

// A BlockMatmul by LibTorch's GEMMs, on dequantized weights. An undefined `y` is allocated, after the
// weights: the memory plan's allowance for fragmentation is fitted to that order.
Tensor multiply_unpacked(const BlockMatmul& matmul, Tensor y);

}  // namespace peftrun
