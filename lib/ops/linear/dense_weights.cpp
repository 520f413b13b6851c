#include "ops/linear/dense_weights.hpp"

#include "ops/linear/unpacked_matmul.hpp"

namespace peftrun {

const Tensor& DenseWeights::Copy::of(const BlockMatrix& weights, Scaling scaling, const Compute& compute) {
  if (!matrix_.defined()) {
    matrix_ = room_to_keep(weights.rows, weights.columns, rank_, compute);
    owner_->to_release_.push_back(this);
  }
  if (std::exchange(content_, scaling) != scaling) unpack(weights, matrix_);
  return matrix_;
}

DenseWeights::Copy& DenseWeights::reserve(const std::string& name, int64_t rows, int64_t columns,
                                          int64_t rank, const Compute& compute) {
  const auto [entry, is_new] = copies_.try_emplace(name);
  Copy& copy = entry->second;
  if (!is_new && rank <= copy.rank_) return copy;
  copy = Copy();
  copy.owner_ = this;
  copy.rank_ = rank;
  // Allocated in the first pass, they would leave holes among its activations.
  if (lasts_) copy.matrix_ = room_to_keep(rows, columns, rank, compute);
  return copy;
}

void DenseWeights::release() {
  for (Copy* copy : std::exchange(to_release_, {})) {
    copy->matrix_.reset();
    copy->content_.reset();
  }
}

void DenseWeights::clear() {
  to_release_.clear();
  copies_.clear();
}

}  // namespace peftrun
