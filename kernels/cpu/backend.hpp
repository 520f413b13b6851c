#pragma once

#include "kernels/api/backend.hpp"

namespace peftrun::kernels {

// Runs on the best instruction set that the processor has, over the calling thread's OpenMP team.
const Backend& cpu_backend();

// That instruction set's name, such as "AVX2".
const char* cpu_instruction_set();

}  // namespace peftrun::kernels
