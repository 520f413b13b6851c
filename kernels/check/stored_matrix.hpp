#pragma once

#include <vector>

#include "kernels/api/packed_matrix.hpp"
#include "kernels/check/trial.hpp"

namespace peftrun::kernels::check {

// A random matrix for each expert, in arrays of a trial.
struct StoredMatrix {
  PackedMatrix packed;
  std::vector<double> weights;  // [experts, rows, columns], as a kernel of the case's type reads them.

  // The case's variant chooses the encoding, and with "scaled" a factor and row scales.
  static StoredMatrix make(const Case& c, Trial& trial, int64_t rows, int64_t columns, int64_t experts = 1);
};

}  // namespace peftrun::kernels::check
