#pragma once

// Include this before Highway. It leaves SSE2, AVX2 and AVX-512 on x86, and NEON on Arm. The others add
// nothing that these kernels use, or have vectors whose size is unknown when compiling.
#define HWY_DISABLED_TARGETS                                                                                 \
  (HWY_SSSE3 | HWY_SSE4 | (HWY_AVX3 - 1) | HWY_NEON_BF16 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | \
   HWY_RVV)
