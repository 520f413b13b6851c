// cuBLAS. Every matmul that LibTorch asks for becomes one strided, batched GEMM.
#include <cublas_v2.h>

#include <algorithm>
#include <cstdlib>

#include "emulator/fail.hpp"
#include "emulator/gemm.hpp"
#include "emulator/memory.hpp"
#include "emulator/streams.hpp"
#include "emulator/trace.hpp"

struct cublasContext {  // NOLINT(readability-identifier-naming)
  cudaStream_t stream = nullptr;
  cublasMath_t math = CUBLAS_DEFAULT_MATH;
  cublasPointerMode_t pointer_mode = CUBLAS_POINTER_MODE_HOST;
};

namespace emulator {
namespace {

const char* name_of(cudaDataType type) {
  if (type == CUDA_R_32F) return "float32";
  if (type == CUDA_R_16F) return "float16";
  if (type == CUDA_R_16BF) return "bfloat16";
  fail("cuBLAS's data type {} is not emulated", static_cast<int>(type));
}

// The fastest kernels need columns that start at multiples of 16 bytes.
bool is_aligned(const Matrices& matrices) {
  return address_of(matrices.first) % 16 == 0 && matrices.leading * matrices.element_bytes() % 16 == 0;
}

cublasStatus_t enqueue(const Gemm& gemm, cudaStream_t handle) {
  const std::array operands{gemm.a, gemm.b, gemm.c};
  for (const Matrices& operand : operands) {
    if (operand.leading < std::max(1, operand.rows)) return CUBLAS_STATUS_INVALID_VALUE;
    if (gemm.depth() > 0 && !Memory::instance().is_device(operand.first))
      fail("cuBLAS was given host memory");
  }
  Stream& stream = Stream::of(handle);
  trace("gemm",
        R"("stream":{},"m":{},"n":{},"k":{},"batches":{},"type":"{}","result_type":"{}","accumulates":{},)"
        R"("tf32":{},"aligned":{})",
        stream.id(), gemm.c.rows, gemm.c.columns, gemm.depth(), gemm.batches, name_of(gemm.a.type),
        name_of(gemm.c.type), gemm.beta != 0, gemm.is_tf32, std::ranges::all_of(operands, is_aligned));
  stream.enqueue([gemm] { run(gemm); });
  return CUBLAS_STATUS_SUCCESS;
}

// The environment overrules the handle.
bool allows_tf32(int math) {
  const char* chosen = std::getenv("NVIDIA_TF32_OVERRIDE");
  return chosen != nullptr ? *chosen == '1' : math == CUBLAS_TF32_TENSOR_OP_MATH;
}

}  // namespace

extern "C" {

cublasStatus_t cublasCreate_v2(cublasHandle_t* handle) {
  *handle = new cublasContext;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy_v2(cublasHandle_t handle) {
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace_v2(cublasHandle_t /*handle*/, void* /*workspace*/, size_t /*bytes*/) {
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t math) {
  handle->math = math;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGetMathMode(cublasHandle_t handle, cublasMath_t* math) {
  *math = handle->math;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetPointerMode_v2(cublasHandle_t handle, cublasPointerMode_t mode) {
  handle->pointer_mode = mode;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGetPointerMode_v2(cublasHandle_t handle, cublasPointerMode_t* mode) {
  *mode = handle->pointer_mode;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t a_operation,
                                          cublasOperation_t b_operation, int m, int n, int k,
                                          const void* alpha, const void* a, cudaDataType a_type,
                                          int a_leading, long long a_stride, const void* b,
                                          cudaDataType b_type, int b_leading, long long b_stride,
                                          const void* beta, void* c, cudaDataType c_type, int c_leading,
                                          long long c_stride, int batches, cublasComputeType_t compute_type,
                                          cublasGemmAlgo_t /*algorithm*/) {
  if (compute_type != CUBLAS_COMPUTE_32F)
    fail("cuBLAS's compute type {} is not emulated", static_cast<int>(compute_type));
  if (Memory::instance().is_device(alpha)) fail("cuBLAS's scalars in device memory are not emulated");
  const bool transposes_a = a_operation != CUBLAS_OP_N;
  const bool transposes_b = b_operation != CUBLAS_OP_N;
  const int math = handle->math & ~CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
  return enqueue({.a = {a, a_type, transposes_a ? k : m, transposes_a ? m : k, a_leading, a_stride},
                  .b = {b, b_type, transposes_b ? n : k, transposes_b ? k : n, b_leading, b_stride},
                  .c = {c, c_type, m, n, c_leading, c_stride},
                  .transposes_a = transposes_a,
                  .transposes_b = transposes_b,
                  .batches = batches,
                  .alpha = *static_cast<const float*>(alpha),
                  .beta = *static_cast<const float*>(beta),
                  .is_tf32 = a_type == CUDA_R_32F && allows_tf32(math)},
                 handle->stream);
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t a_operation,
                            cublasOperation_t b_operation, int m, int n, int k, const void* alpha,
                            const void* a, cudaDataType a_type, int a_leading, const void* b,
                            cudaDataType b_type, int b_leading, const void* beta, void* c,
                            cudaDataType c_type, int c_leading, cublasComputeType_t compute_type,
                            cublasGemmAlgo_t algorithm) {
  return cublasGemmStridedBatchedEx(handle, a_operation, b_operation, m, n, k, alpha, a, a_type, a_leading, 0,
                                    b, b_type, b_leading, 0, beta, c, c_type, c_leading, 0, 1, compute_type,
                                    algorithm);
}

cublasStatus_t cublasSgemmStridedBatched(cublasHandle_t handle, cublasOperation_t a_operation,
                                         cublasOperation_t b_operation, int m, int n, int k,
                                         const float* alpha, const float* a, int a_leading,
                                         long long a_stride, const float* b, int b_leading,
                                         long long b_stride, const float* beta, float* c, int c_leading,
                                         long long c_stride, int batches) {
  return cublasGemmStridedBatchedEx(handle, a_operation, b_operation, m, n, k, alpha, a, CUDA_R_32F,
                                    a_leading, a_stride, b, CUDA_R_32F, b_leading, b_stride, beta, c,
                                    CUDA_R_32F, c_leading, c_stride, batches, CUBLAS_COMPUTE_32F,
                                    CUBLAS_GEMM_DEFAULT);
}

cublasStatus_t cublasSgemm_v2(cublasHandle_t handle, cublasOperation_t a_operation,
                              cublasOperation_t b_operation, int m, int n, int k, const float* alpha,
                              const float* a, int a_leading, const float* b, int b_leading, const float* beta,
                              float* c, int c_leading) {
  return cublasSgemmStridedBatched(handle, a_operation, b_operation, m, n, k, alpha, a, a_leading, 0, b,
                                   b_leading, 0, beta, c, c_leading, 0, 1);
}

// A vector is a matrix of one row, whose leading dimension is its increment: y' = x' op(a)'.
cublasStatus_t cublasSgemv_v2(cublasHandle_t handle, cublasOperation_t operation, int m, int n,
                              const float* alpha, const float* a, int leading, const float* x,
                              int x_increment, const float* beta, float* y, int y_increment) {
  const bool transposes = operation != CUBLAS_OP_N;
  return cublasSgemm_v2(handle, CUBLAS_OP_N, transposes ? CUBLAS_OP_N : CUBLAS_OP_T, 1, transposes ? n : m,
                        transposes ? m : n, alpha, x, x_increment, a, leading, beta, y, y_increment);
}

cublasStatus_t cublasSdot_v2(cublasHandle_t handle, int n, const float* x, int x_increment, const float* y,
                             int y_increment, float* result) {
  const float alpha = 1;
  const float beta = 0;
  return cublasSgemv_v2(handle, CUBLAS_OP_N, 1, n, &alpha, y, y_increment, x, x_increment, &beta, result, 1);
}
}

}  // namespace emulator
