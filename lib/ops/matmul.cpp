#include "ops/matmul.hpp"

#include <ATen/ops/addmm.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/mm.h>

#include "core/error.hpp"
#include "kernels/cpu/matmul.hpp"

namespace peftrun {
namespace {

// Where the processor lacks a 16-bit type, widening the factors is far faster than LibTorch's emulation.
bool has_own_kernel(const Tensor& left) {
  return left.is_cpu() && !kernels::cpu_multiplies_narrow(kernel_type(left));
}

void multiply_on_cpu(const Tensor& result, const Tensor& left, const Tensor& right, double scale,
                     bool accumulate) {
  ensure(left.size(1) == right.size(0) && result.sizes().equals({left.size(0), right.size(1)}) &&
             (result.stride(1) == 1 || result.size(1) <= 1),
         "a matmul's shapes agree");
  const auto matrix = [](const Tensor& x) {
    return kernels::Matrix{x.data_ptr<float>(), x.stride(0), x.stride(1)};
  };
  kernels::run_on_cpu(kernels::Matmul{
      .left = matrix(left.to(at::kFloat)),
      .right = matrix(right.to(at::kFloat)),
      .result = {result.data_ptr<float>(), result.stride(0), static_cast<float>(scale), accumulate},
      .rows = left.size(0),
      .columns = right.size(1),
      .depth = left.size(1)});
}

// With AMX, oneDNN reads a row of the left factor on to a multiple of 32 values, and multiplies the surplus
// by zero. Beside a part of a wider matrix that may be unwritten memory, and a NaN there spoils the row.
Tensor without_gaps_in_reach(const Tensor& left) {
  constexpr int64_t kAmxDepth = 32;
  const bool reaches_gaps = left.is_cpu() && left.stride(0) > left.size(1) && left.size(1) % kAmxDepth != 0;
  return reaches_gaps ? left.contiguous() : left;
}

}  // namespace

Tensor gemm(const Tensor& left, const Tensor& right) {
  if (!has_own_kernel(left)) return without_gaps_in_reach(left).mm(right);
  Tensor result = at::empty({left.size(0), right.size(1)}, left.options());
  gemm_into(result, left, right);
  return result;
}

void gemm_into(const Tensor& result, const Tensor& left, const Tensor& right) {
  if (!has_own_kernel(left)) {
    Tensor out = result;
    at::mm_out(out, without_gaps_in_reach(left), right);
  } else if (result.scalar_type() == at::kFloat) {
    multiply_on_cpu(result, left, right, 1, /*accumulate=*/false);
  } else {
    const Tensor wide = at::empty(result.sizes(), at::kFloat);
    multiply_on_cpu(wide, left, right, 1, /*accumulate=*/false);
    result.copy_(wide);
  }
}

Tensor float_gemm(const Tensor& left, const Tensor& right) {
  if (left.is_cpu() || left.scalar_type() == at::kFloat) return gemm(left, right).to(at::kFloat);
  return at::mm(left, right, at::kFloat);
}

void add_gemm(const Tensor& total, const Tensor& left, const Tensor& right, double scale) {
  if (total.scalar_type() != left.scalar_type()) {
    if (Tensor out = total; !total.is_cpu()) {
      at::addmm_out(out, total, left, right, at::kFloat, 1, scale);
    } else {
      total.add_(gemm(left, right), scale);
    }
  } else if (has_own_kernel(left)) {
    const Tensor wide = total.to(at::kFloat);
    multiply_on_cpu(wide, left, right, scale, /*accumulate=*/true);
    if (!wide.is_same(total)) total.copy_(wide);
  } else {
    total.addmm_(without_gaps_in_reach(left), right, 1, scale);
  }
}

}  // namespace peftrun
