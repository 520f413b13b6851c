#include "ops/linear/unpacked_matmul.hpp"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>

#include <array>

#include "core/units.hpp"
#include "ops/matmul.hpp"

namespace peftrun {
namespace {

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

Tensor padded_matrix(int64_t rows, int64_t columns, const at::TensorOptions& options) {
  return at::empty({rows, round_up(columns, kBestPitch)}, options).narrow(1, 0, columns);
}

struct GemmFactors {
  Tensor left;
  Tensor weights;
};

// Whether the low-rank term should join the base's GEMM, as [x, low] [W, B]ᵀ. That copies x, where a second
// GEMM would read and write the result again. `copies_weights` is set if W would otherwise be read where it
// lies.
bool should_join(const BlockMatmul& matmul, bool copies_weights) {
  constexpr int64_t kAligned = 8;  // cuBLAS's fast kernels need rows of whole 16 bytes.
  const Tensor& x = matmul.base.left.matrix;
  return matmul.low_rank.weights != nullptr && !x.is_cpu() && x.size(1) % kAligned == 0 &&
         matmul.low_rank.left.matrix.size(1) % kAligned == 0 &&
         (x.size(0) + (copies_weights ? matmul.width() : 0)) * x.size(1) < x.size(0) * matmul.width();
}

GemmFactors join(const BlockMatmul& matmul) {
  const Tensor x = matmul.base.left.matrix.contiguous();
  const Tensor low = matmul.low_rank.left.matrix.contiguous();
  const Tensor& kept = matmul.base.weights->kept;
  const int64_t depth = x.size(1) + low.size(1);
  const int64_t along = matmul.transposed ? 0 : 1;
  const std::array sizes =
      matmul.transposed ? std::array{depth, matmul.width()} : std::array{matmul.width(), depth};
  const GemmFactors joined{.left = padded_matrix(x.size(0), depth, x.options()),
                           .weights = kept.defined() ? kept.as_strided(sizes, kept.strides())
                                                     : padded_matrix(sizes[0], sizes[1], x.options())};
  Unpacker unpacker(x);
  if (!kept.defined()) unpacker.add(*matmul.base.weights, joined.weights.narrow(along, 0, x.size(1)));
  unpacker.add(*matmul.low_rank.weights, joined.weights.narrow(along, x.size(1), low.size(1)));
  unpacker.add(BlockMatrix::of(dense_matrix(x)).add({dense_matrix(low), 0, x.size(1)}), joined.left);
  unpacker.run();
  return joined;
}

}  // namespace

Tensor room_to_keep(int64_t rows, int64_t columns, int64_t rank, const Compute& compute) {
  return padded_matrix(rows + rank, columns + rank, compute.options())
      .narrow(0, 0, rows)
      .narrow(1, 0, columns);
}

void unpack(const BlockMatrix& weights, const Tensor& place) {
  Unpacker unpacker(place);
  unpacker.add(weights, place);
  unpacker.run();
}

Tensor multiply_unpacked(const BlockMatmul& matmul, Tensor y) {
  const auto& [base, low_rank, transposed, no_experts] = matmul;
  const Tensor& x = base.left.matrix;
  const Tensor in_place = view_in_place(*base.weights, x);
  GemmFactors first{x, in_place.defined() ? in_place : base.weights->kept};
  GemmFactors second;
  if (should_join(matmul, in_place.defined())) {
    first = join(matmul);
  } else {
    Unpacker unpacker(x);
    const auto dense_copy = [&](const BlockMatrix& weights) {
      Tensor dense = at::empty({weights.rows, weights.columns}, x.options());
      unpacker.add(weights, dense);
      return dense;
    };
    if (!first.weights.defined()) first.weights = dense_copy(*base.weights);
    if (low_rank.weights != nullptr) second = {low_rank.left.matrix, dense_copy(*low_rank.weights)};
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
