#pragma once

#include "kernels/cpu/matmul.hpp"
#include "model/cost/cost.hpp"
#include "planner/machine.hpp"

namespace peftrun {

inline Cost when(bool condition, const Cost& cost) { return condition ? cost : Cost(); }

// How the device multiplies matrices, as in ops/matmul.cpp.
struct Arithmetic {
  double element;
  bool on_cpu;
  bool widens;  // A CPU without the 16-bit type works on float32 copies.

  explicit Arithmetic(const Machine& machine)
      : element(static_cast<double>(c10::elementSize(machine.dtype))),
        on_cpu(!machine.has_gpus),
        widens(on_cpu && is_narrow() &&
               !kernels::cpu_multiplies_narrow(machine.dtype == at::kHalf ? kernels::Type::kFloat16
                                                                          : kernels::Type::kBFloat16)) {}

  bool is_narrow() const { return element < kFloat; }

  // What a matmul among [rows, in], [rows, out] and [out, in] takes beyond those three, whichever is its
  // result. oneDNN repacks only a panel at a time.
  Cost matmul(const Cost& rows, double in, double out) const {
    return when(widens, (rows * (in + out) + kOnce * in * out) * kFloat);
  }
};

}  // namespace peftrun
