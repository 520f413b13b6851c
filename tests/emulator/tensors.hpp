#pragma once

namespace emulator {

// LibTorch carves tensors out of large segments. From this call on each tensor has bounds of its own, starts
// as NaN, and is open only between its allocation and its release in its stream's order. Call it, without
// lock_gpu(), before every device allocation: the first that LibTorch makes shows that its allocator is
// there.
void follow_libtorch_tensors();

}  // namespace emulator
