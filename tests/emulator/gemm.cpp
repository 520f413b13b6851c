#include "emulator/gemm.hpp"

#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>

#include <algorithm>
#include <bit>
#include <vector>

#include "emulator/memory.hpp"
#include "emulator/settings.hpp"

// From the BLAS that LibTorch has loaded. A program without LibTorch multiplies nothing.
extern "C" [[gnu::weak]] void blas_sgemm(const char* transposes_a, const char* transposes_b, const int* m,
                                         const int* n, const int* k, const float* alpha, const float* a,
                                         const int* a_leading, const float* b, const int* b_leading,
                                         const float* beta, float* c, const int* c_leading) asm("sgemm_");

namespace emulator {
namespace {

using Floats = std::vector<float>;

std::byte* bytes_of(const Matrices& matrices, int batch) {
  const int64_t elements = matrices.rows == 0 || matrices.columns == 0
                               ? 0
                               : int64_t{matrices.columns - 1} * matrices.leading + matrices.rows;
  const auto* begin =
      static_cast<const std::byte*>(matrices.first) + batch * matrices.stride * matrices.element_bytes();
  return Memory::instance().bytes(begin, elements * matrices.element_bytes(), "cuBLAS").data();
}

// Calls visit(stored column, dense column), each with `rows` elements.
template <typename Visit>
void for_each_column(const Matrices& matrices, int batch, Floats& dense, Visit visit) {
  const auto walk = [&](auto* stored) {
    for (int64_t column = 0; column < matrices.columns; ++column)
      visit(stored + column * matrices.leading, dense.data() + column * matrices.rows);
  };
  std::byte* bytes = bytes_of(matrices, batch);
  if (matrices.type == CUDA_R_32F) return walk(reinterpret_cast<float*>(bytes));
  if (matrices.type == CUDA_R_16F) return walk(reinterpret_cast<c10::Half*>(bytes));
  walk(reinterpret_cast<c10::BFloat16*>(bytes));
}

Floats read(const Matrices& matrices, int batch, bool is_tf32) {
  Floats dense(int64_t{matrices.rows} * matrices.columns);
  for_each_column(matrices, batch, dense,
                  [&](const auto* stored, float* column) { std::copy_n(stored, matrices.rows, column); });
  constexpr uint32_t kTf32Bits = 0xffffe000;
  if (!is_tf32) return dense;
  for (float& value : dense) value = std::bit_cast<float>(std::bit_cast<uint32_t>(value) & kTf32Bits);
  return dense;
}

struct Operands {
  Floats a;
  Floats b;
  Floats c;
  int m;
  int k;
  bool transposes_a;
  bool transposes_b;
  float alpha;
  float beta;

  bool operator==(const Operands&) const = default;

  Floats multiply() const {
    Floats result = c;
    const int n = static_cast<int>(std::ssize(c) / m);
    const int a_leading = std::max(1, transposes_a ? k : m);
    const int b_leading = std::max(1, transposes_b ? n : k);
    blas_sgemm(transposes_a ? "T" : "N", transposes_b ? "T" : "N", &m, &n, &k, &alpha, a.data(), &a_leading,
               b.data(), &b_leading, &beta, result.data(), &m);
    return result;
  }
};

// A program that times a GEMM repeats it, and a large one takes seconds here.
Floats multiply_or_recall(Operands operands) {
  constexpr int64_t kSlow = int64_t{1} << 32U;
  if (std::ssize(operands.c) * operands.k < kSlow) return operands.multiply();
  static auto& last = *new std::pair<Operands, Floats>;
  if (last.first != operands) {
    last.second = operands.multiply();
    last.first = std::move(operands);
  }
  return last.second;
}

}  // namespace

void run(const Gemm& gemm) {
  if (gemm.c.rows == 0 || gemm.c.columns == 0) return;
  for (int batch = 0; batch < gemm.batches; ++batch) {
    for (const Matrices& operand : {gemm.a, gemm.b, gemm.c}) bytes_of(operand, batch);
    if (settings().is_dry) continue;
    Floats result = multiply_or_recall(
        {read(gemm.a, batch, gemm.is_tf32), read(gemm.b, batch, gemm.is_tf32),
         gemm.beta == 0 ? Floats(int64_t{gemm.c.rows} * gemm.c.columns) : read(gemm.c, batch, false),
         gemm.c.rows, gemm.depth(), gemm.transposes_a, gemm.transposes_b, gemm.alpha, gemm.beta});
    for_each_column(gemm.c, batch, result,
                    [&](auto* stored, const float* column) { std::copy_n(column, gemm.c.rows, stored); });
  }
}

}  // namespace emulator
