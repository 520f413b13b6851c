#pragma once

#include "adapter/change.hpp"

// Trained changes to the embedding and lm_head, which the engine sees only in slices. They are plain,
// differentiable ops, the same under either set of kernels.
namespace peftrun {

class AdaptedEmbedding {
 public:
  explicit AdaptedEmbedding(Change change);

  // Every slice of the frozen embedding must be shown, in order, before each forward(): DoRA's norms run over
  // them all.
  void observe(const Tensor& slice, int64_t first_token);

  // frozen_rows: [tokens, hidden], the frozen embedding's rows for `ids`.
  Tensor forward(const Tensor& frozen_rows, const Tensor& ids) const;

 private:
  Change change_;
  Tensor row_ids_;
  Tensor column_squares_;
};

// A low-rank update gets columns of its own: the input becomes [x, dropout(x)], and a slice [W, W' - W]. So
// dropout reaches only the update, and 16 bits do not round it away.
class AdaptedHead {
 public:
  AdaptedHead(Change change, double dropout, uint64_t dropout_key);

  // Whether the slice has anything to train.
  bool touches(int64_t first_token, int64_t tokens) const;

  // hidden: [labels, hidden]. `token_keys` is undefined in evaluation.
  Tensor input(const Tensor& hidden, const Tensor& token_keys) const;
  Tensor slice(const Tensor& frozen, int64_t first_token) const;
  // Float32. frozen: [tokens of the slice].
  Tensor bias(const Tensor& frozen, int64_t first_token) const;

 private:
  Change change_;
  float dropout_;
  uint64_t dropout_key_;
};

}  // namespace peftrun
