#include "kernels/cpu/matmul.hpp"

#include "kernels/cpu/targets.hpp"

// Highway includes this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/matmul.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/attention-inl.hpp"
#include "kernels/cpu/matmul-inl.hpp"

#if HWY_ONCE
namespace peftrun::kernels {

HWY_EXPORT(matmul);
HWY_EXPORT(attend);
HWY_EXPORT(attend_backward);

bool cpu_multiplies_narrow([[maybe_unused]] Type type) {
#if HWY_ARCH_X86
  return (type == Type::kBFloat16 && __builtin_cpu_supports("avx512bf16")) ||
         (type == Type::kFloat16 && __builtin_cpu_supports("avx512fp16"));
#else
  return false;
#endif
}

void run_on_cpu(const Matmul& call) { HWY_DYNAMIC_DISPATCH(matmul)(call); }
void run_on_cpu(const Attend& call) { HWY_DYNAMIC_DISPATCH(attend)(call); }
void run_on_cpu(const AttendBackward& call) { HWY_DYNAMIC_DISPATCH(attend_backward)(call); }

}  // namespace peftrun::kernels
#endif
