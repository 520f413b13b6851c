#pragma once

#include <c10/util/SmallVector.h>

#include <optional>

#include "device/compute.hpp"
#include "kernels/api/packed_matrix.hpp"

namespace peftrun {

// A contiguous matrix, or [experts, rows, columns] with contiguous matrices, as the kernels read it.
kernels::PackedMatrix dense_matrix(const Tensor& values);

// row_scales: float32 [experts, rows], or undefined. They must outlive the result.
kernels::PackedMatrix scaled(kernels::PackedMatrix matrix, const Tensor& row_scales, double factor = 1);

// A matrix that is made of stored ones, and is zero elsewhere: q, k and v one below another, or their
// adapters' Bs along a diagonal. It owns none of them.
struct BlockMatrix {
  struct Block {
    kernels::PackedMatrix matrix;
    int64_t row = 0;
    int64_t column = 0;
    std::optional<kernels::PackedMatrix> bias;  // Dense, [rows, 1]. It is added to the block's outputs.
  };

  int64_t rows = 0;
  int64_t columns = 0;
  c10::SmallVector<Block, 3> blocks;
  Tensor kept;  // If defined, it holds the values already: some rows of a matrix from room_to_keep().

  static BlockMatrix of(const kernels::PackedMatrix& matrix) { return BlockMatrix().add_below(matrix); }

  BlockMatrix& add(const Block& block);
  BlockMatrix& add_below(const kernels::PackedMatrix& matrix) { return add({matrix, rows}); }

  bool has_gaps() const;
};

}  // namespace peftrun
