#pragma once

#include <library_types.h>

#include <cstdint>

namespace emulator {

// A batch of column-major matrices in device memory, as cuBLAS takes them. Sizes are in elements.
struct Matrices {
  const void* first;
  cudaDataType type;  // float32, float16 or bfloat16.
  int rows;
  int columns;
  int leading;
  int64_t stride;

  int element_bytes() const { return type == CUDA_R_32F ? 4 : 2; }
};

// c = alpha op(a) op(b) + beta c, summed in float32.
struct Gemm {
  Matrices a;
  Matrices b;
  Matrices c;
  bool transposes_a;
  bool transposes_b;
  int batches;
  float alpha;
  float beta;
  bool is_tf32;

  int depth() const { return transposes_a ? a.rows : a.columns; }
};

// Checks the operands' bounds, and unless the run is dry computes it.
void run(const Gemm& gemm);

}  // namespace emulator
