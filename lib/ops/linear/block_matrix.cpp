#include "ops/linear/block_matrix.hpp"

#include <algorithm>

#include "core/error.hpp"

namespace peftrun {

kernels::PackedMatrix dense_matrix(const Tensor& values) {
  ensure((values.size(-1) <= 1 || values.stride(-1) == 1) &&
             (values.size(-2) <= 1 || values.stride(-2) == values.size(-1)),
         "a dense matrix is contiguous");
  return {.stored_type = kernel_type(values),
          .rows = values.size(-2),
          .columns = values.size(-1),
          .codes = values.data_ptr(),
          .expert_bytes = values.dim() == 3 ? values.stride(0) * values.element_size() : 0};
}

kernels::PackedMatrix scaled(kernels::PackedMatrix matrix, const Tensor& row_scales, double factor) {
  matrix.row_scales = static_cast<const float*>(data_or_null(row_scales));
  matrix.factor = static_cast<float>(factor);
  return matrix;
}

BlockMatrix& BlockMatrix::add(const Block& block) {
  blocks.push_back(block);
  rows = std::max(rows, block.row + block.matrix.rows);
  columns = std::max(columns, block.column + block.matrix.columns);
  return *this;
}

bool BlockMatrix::has_gaps() const {
  int64_t filled = 0;
  for (const Block& block : blocks) filled += block.matrix.rows * block.matrix.columns;
  return filled < rows * columns;
}

}  // namespace peftrun
