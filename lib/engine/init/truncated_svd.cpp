#include "engine/init/truncated_svd.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/linalg_eigh.h>
#include <ATen/ops/linalg_qr.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "core/error.hpp"
#include "core/random.hpp"
#include "ops/matmul.hpp"

// Block Lanczos with thick restarts, on G = MᵀM, which is never formed. A weight's spectrum is nearly flat,
// so the power iterations of a randomized SVD would need many more matmuls to tell its vectors apart.
namespace peftrun {
namespace {

constexpr int64_t kBlockVectors = 16;
constexpr int kMostRestarts = 100;
constexpr double kResidualTolerance = 1e-6;  // Relative to the eigenvalue.
constexpr double kNullEigenvalue = 1e-6;     // Relative to the largest: below it, float32's rounding decides.

int64_t basis_capacity(int64_t columns, int64_t count) {
  const int64_t wanted = 2 * count + 8 * kBlockVectors;
  return wanted + kBlockVectors > columns ? columns : wanted;
}

// Vectors are rows, in float64 on the host.
class Lanczos {
 public:
  Lanczos(const Tensor& matrix, int64_t count, std::string_view name)
      : matrix_(matrix),
        name_(name),
        capacity_(basis_capacity(matrix.size(1), count)),
        basis_(at::empty({capacity_, matrix.size(1)}, at::kDouble)),
        projected_(at::zeros({capacity_, capacity_}, at::kDouble)),
        remainder_(at::zeros({kBlockVectors, matrix.size(1)}, at::kDouble)) {}

  // G's largest eigenvalues, and their vectors.
  std::pair<Tensor, Tensor> solve(int64_t count) {
    for (int restart = 0;; ++restart) {
      while (size_ < capacity_ && (spans_all() || size_ + kBlockVectors <= capacity_)) extend();
      const auto [ascending, columns] =
          at::linalg_eigh(projected_.slice(0, 0, size_).slice(1, 0, size_), "L");
      const Tensor values = ascending.flip(0);
      const Tensor mixtures = columns.flip(1).t();
      if (spans_all() || restart == kMostRestarts ||
          has_converged(values.slice(0, 0, count), mixtures.slice(0, 0, count)))
        return {values.slice(0, 0, count), mixtures.slice(0, 0, count).mm(basis())};
      const int64_t kept = count + (capacity_ - count) / 4;
      basis_.slice(0, 0, kept).copy_(mixtures.slice(0, 0, kept).mm(basis()));
      projected_.zero_().diagonal().slice(0, 0, kept).copy_(values.slice(0, 0, kept));
      size_ = kept;
    }
  }

 private:
  bool spans_all() const { return capacity_ == matrix_.size(1); }
  Tensor basis() const { return basis_.slice(0, 0, size_); }

  Tensor times_gram(const Tensor& vectors) const {
    const Tensor columns = vectors.t().to(at::kFloat).contiguous().to(matrix_.device());
    return gemm(matrix_.t(), gemm(matrix_, columns)).cpu().t().to(at::kDouble);
  }

  Tensor random_vectors(int64_t rows) {
    Tensor vectors = at::empty({rows, matrix_.size(1)}, at::kDouble);
    for (double& value : std::span(vectors.data_ptr<double>(), vectors.numel()))
      value = uniform_draw(mix_bits(draws_++)) - 0.5;
    return vectors;
  }

  void extend() {
    const int64_t rows = std::min(kBlockVectors, capacity_ - size_);
    // The trace of noise is the first block, and leads on where G maps the basis into itself.
    const Tensor remainder = remainder_.slice(0, 0, rows);
    Tensor block = remainder / remainder.norm().clamp_min(1e-100) + random_vectors(rows) * 1e-11;
    for (int sweep = 0; sweep < 2; ++sweep)  // The second removes the rounding that the first has magnified.
      block = std::get<0>(at::linalg_qr((block - block.mm(basis().t()).mm(basis())).t())).t();
    basis_.narrow(0, size_, rows).copy_(block);
    size_ += rows;

    const Tensor image = times_gram(block);
    const Tensor couplings = image.mm(basis().t());
    if (!std::isfinite(couplings.sum().item<double>())) {
      throw RunError(
          "{} hold NaN or infinity, so adapter.init cannot use them; check the model, and if model.dtype is "
          "float16, set it to bfloat16 or float32",
          name_);
    }
    projected_.narrow(0, size_ - rows, rows).slice(1, 0, size_).copy_(couplings);
    remainder_ = image - couplings.mm(basis());
  }

  // G v - θ v is all in the remainder, as far as v is made of the last block.
  bool has_converged(const Tensor& values, const Tensor& mixtures) const {
    const Tensor residuals = mixtures.slice(1, size_ - kBlockVectors).mm(remainder_).norm(2, 1);
    return (residuals <= (values + values[0] * kNullEigenvalue) * kResidualTolerance).all().item<bool>();
  }

  const Tensor& matrix_;
  std::string_view name_;
  int64_t capacity_;
  Tensor basis_;      // Q, whose first size_ rows are orthonormal.
  Tensor projected_;  // The lower triangle of Q G Qᵀ.
  Tensor remainder_;  // The part of G times the last block that lies outside Q.
  int64_t size_ = 0;
  uint64_t draws_ = 0;
};

}  // namespace

TruncatedSvd truncated_svd(const Tensor& matrix, int64_t count, std::string_view name) {
  count = std::min({count, matrix.size(0), matrix.size(1)});
  const auto [squares, all] = Lanczos(matrix, count, name).solve(count);
  count = (squares > squares[0].abs() * kNullEigenvalue).sum().item<int64_t>();
  const Tensor vectors = all.slice(0, 0, count);
  const Tensor signs = vectors.gather(1, vectors.abs().argmax(1, /*keepdim=*/true)).sign();
  return {squares.slice(0, 0, count).sqrt().to(at::kFloat).to(matrix.device()),
          (vectors * signs).to(at::kFloat).contiguous().to(matrix.device())};
}

SvdBytes truncated_svd_bytes(int64_t rows, int64_t columns, int64_t count) {
  count = std::min({count, rows, columns});
  const int64_t capacity = basis_capacity(columns, count);
  // The basis, a restart's or the result's copies, a block's temporaries, and eigh with its workspace.
  const int64_t doubles = (2 * capacity + 2 * count + 8 * kBlockVectors) * columns + 6 * capacity * capacity;
  const int64_t floats = kBlockVectors * (rows + 2 * columns) + count * columns;
  return {8 * static_cast<double>(doubles), 4 * static_cast<double>(floats)};
}

}  // namespace peftrun
