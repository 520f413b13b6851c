#pragma once

#include "ops/linear/block_matrix.hpp"

// Matmuls with weights as they are stored. They record no graph. The CPU, experts, and a GPU's few rows of
// decoding multiply straight from the packed bytes; otherwise the weights are dequantized for cuBLAS or
// oneDNN.
namespace peftrun {

// The rows of a matrix, or some of them in another order. Each is contiguous.
struct Rows {
  Tensor matrix;
  Tensor indices;  // Int64, or undefined for all. Only experts have them.

  int64_t count() const { return indices.defined() ? indices.numel() : matrix.size(0); }
};

// Whether the matmuls over so many rows of one layer read the packed bytes, and so need no dense copy.
bool reads_packed(int64_t rows, bool on_cpu, at::ScalarType dtype);

// left Wᵀ, or with `transposed` left W, plus the same of a low-rank term.
struct BlockMatmul {
  struct Term {
    Rows left;
    const BlockMatrix* weights = nullptr;
  };

  Term base;
  Term low_rank;  // Its weights may be null. The base's blocks cover the result, and its blocks are level
                  // with them.
  bool transposed = false;
  Tensor expert_offsets;  // Int32 [experts + 1], as kernels::ExpertRows; undefined for one layer.

  Tensor run() const;
  // `y` may be some columns of a wider matrix.
  void run_into(const Tensor& y) const;

  int64_t width() const { return transposed ? base.weights->columns : base.weights->rows; }
};

// total += factor * row_scales * leftᵀ right, over each expert's rows.
struct OuterProduct {
  Rows left;
  Rows right;
  Tensor total;  // Float32 [experts, left's width, right's width], with contiguous matrices.
  double factor = 1;
  Tensor row_scales;  // Float32 [experts, left's width], or undefined.
};

void add_outer_products(std::span<const OuterProduct> products, const Tensor& expert_offsets);

// The sums of left * right over each expert's rows: float32 [experts, width].
Tensor column_dots(const Tensor& left, const Tensor& right, const Tensor& expert_offsets);

}  // namespace peftrun
