#pragma once

#include "kernels/api/backend.hpp"

namespace peftrun::kernels {

// Adds the kernels of packed_matrix.hpp and packed_matmul.hpp, for the best instruction set.
void add_packed_kernels(Backend& backend);

}  // namespace peftrun::kernels
