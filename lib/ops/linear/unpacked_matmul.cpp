#include "ops/linear/unpacked_matmul.hpp"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>

#include "core/units.hpp"
#include "ops/matmul.hpp"

namespace peftrun {
namespace {

// Of 16-bit elements: cuBLAS needs rows of whole 16 bytes, and is fastest if they start on 128.
constexpr int64_t kGemmMultiple = 8;
constexpr int64_t kBestPitch = 64;

Tensor view_of(const kernels::PackedMatrix& dense, int64_t rows, const Tensor& beside) {
  return at::for_blob(const_cast<void*>(dense.codes),
                      {rows, dense.columns})  // NOLINT(cppcoreguidelines-pro-type-const-cast)
      .options(beside.options().dtype(torch_type(dense.stored_type)))
      .target_device(beside.device())
      .make_tensor();
}

// Undefined unless the blocks already lie one below another, as `x`'s type.
Tensor view_in_place(const BlockMatrix& weights, const Tensor& x) {
  const kernels::PackedMatrix& first = weights.blocks.front().matrix;
  const int64_t row_bytes = weights.columns * x.element_size();
  for (const auto& [matrix, row, column, bias] : weights.blocks) {
    const bool is_plain = matrix.encoding == kernels::Encoding::kDense &&
                          matrix.stored_type == kernel_type(x) && matrix.factor == 1 &&
                          matrix.row_scales == nullptr && matrix.columns == weights.columns;
    if (!is_plain || matrix.codes != static_cast<const std::byte*>(first.codes) + row * row_bytes) return {};
  }
  return weights.has_gaps() ? Tensor() : view_of(first, weights.rows, x);
}

// Collects matrices for as few launches as can be.
class Unpacker {
 public:
  explicit Unpacker(const Tensor& x) : kernels_(kernels_for(x)), call_{kernel_type(x)} {}

  // `place` has the matrix's shape.
  void add(const BlockMatrix& weights, const Tensor& place) {
    if (weights.has_gaps()) place.zero_();
    for (const auto& [matrix, row, column, bias] : weights.blocks) {
      if (call_.count == kernels::Unpack::kMostPieces) run();
      const int64_t offset = (row * place.stride(0) + column) * place.element_size();
      call_.pieces[call_.count++] = {matrix, static_cast<std::byte*>(place.data_ptr()) + offset,
                                     place.stride(0)};
    }
  }
  void run() {
    if (call_.count > 0) kernels_.run(call_);
    call_.count = 0;
  }

 private:
  const kernels::Backend& kernels_;
  kernels::Unpack call_;
};

Tensor padded_matrix(int64_t rows, int64_t columns, const Tensor& like) {
  return at::empty({rows, round_up(columns, kBestPitch)}, like.options()).narrow(1, 0, columns);
}

struct GemmFactors {
  Tensor left;
  Tensor weights;
};

GemmFactors join(const BlockMatmul& matmul) {
  const Tensor x = matmul.base.left.matrix.contiguous();
  const Tensor low = matmul.low_rank.left.matrix.contiguous();
  const int64_t depth = x.size(1) + low.size(1);
  const int64_t along = matmul.transposed ? 0 : 1;
  const GemmFactors joined{.left = padded_matrix(x.size(0), depth, x),
                           .weights = matmul.transposed ? at::empty({depth, matmul.width()}, x.options())
                                                        : padded_matrix(matmul.width(), depth, x)};
  Unpacker unpacker(x);
  unpacker.add(*matmul.base.weights, joined.weights.narrow(along, 0, x.size(1)));
  unpacker.add(*matmul.low_rank.weights, joined.weights.narrow(along, x.size(1), low.size(1)));
  unpacker.add(BlockMatrix::of(dense_matrix(x)).add({dense_matrix(low), 0, x.size(1)}), joined.left);
  unpacker.run();
  return joined;
}

}  // namespace

bool joins_low_rank(int64_t rows, int64_t depth, int64_t width, int64_t rank, bool copies_weights) {
  return depth % kGemmMultiple == 0 && rank % kGemmMultiple == 0 &&
         (rows + (copies_weights ? width : 0)) * depth < rows * width;
}

Tensor multiply_unpacked(const BlockMatmul& matmul, Tensor y) {
  const auto& [base, low_rank, transposed, no_experts] = matmul;
  const Tensor& x = base.left.matrix;
  GemmFactors first{x, view_in_place(*base.weights, x)};
  GemmFactors second;
  if (low_rank.weights != nullptr && !x.is_cpu() &&
      joins_low_rank(x.size(0), x.size(1), matmul.width(), low_rank.left.matrix.size(1),
                     first.weights.defined())) {
    first = join(matmul);
  } else {
    Unpacker unpacker(x);
    const auto unpack = [&](const BlockMatrix& weights) {
      Tensor dense = at::empty({weights.rows, weights.columns}, x.options());
      unpacker.add(weights, dense);
      return dense;
    };
    if (!first.weights.defined()) first.weights = unpack(*base.weights);
    if (low_rank.weights != nullptr) second = {low_rank.left.matrix, unpack(*low_rank.weights)};
    unpacker.run();
  }
  const auto oriented = [&](const Tensor& weights) { return transposed ? weights : weights.t(); };
  if (!y.defined()) y = at::empty({x.size(0), matmul.width()}, x.options());
  gemm_into(y, first.left, oriented(first.weights));
  if (second.left.defined()) add_gemm(y, second.left, oriented(second.weights));
  for (const auto& [matrix, row, column, bias] : base.weights->blocks) {
    if (bias) y.narrow(1, row, matrix.rows).add_(view_of(*bias, matrix.rows, x).flatten());
  }
  return y;
}

}  // namespace peftrun
