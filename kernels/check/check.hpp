#pragma once

#include <string>
#include <vector>

#include "kernels/api/backend.hpp"
#include "kernels/check/host_memory.hpp"
#include "kernels/memory.hpp"

namespace peftrun::kernels {

struct CheckResult {
  std::string name;  // The kernel and the type, such as "norm bfloat16".
  bool ok = false;
  std::string detail;  // The number of cases, or the first case that failed and how.
};

// Canaries around each array reveal stray writes. Memory that faults on any access out of bounds reveals
// stray reads too, but only if no canaries lie in between.
enum class Guards { kCanaries, kNone };

// Compares every kernel, in every type, with a scalar float64 reference on awkward sizes and alignments. An
// exception from the back end or its memory becomes a failed result.
std::vector<CheckResult> check_backend(const Backend& backend, Memory& memory,
                                       Guards guards = Guards::kCanaries);

}  // namespace peftrun::kernels
