#pragma once

#include <cstdint>

#include "kernels/api/backend.hpp"

namespace peftrun::kernels {

// Folds one slice of the vocabulary, columns [first_token, first_token + width), into a running softmax. For
// a row:
//   m = max(running_max, its logits), and rescale = exp(running_max - m); running_max starts at -infinity.
//   If the label lies in the slice, its logit goes to label_logit, which is otherwise left alone.
//   Each logit is replaced by exp(logit - m), and the label's by 0.
//   other_sum = other_sum * rescale + the sum of those, before rounding; running_max = m.
// Leaving the label out keeps 1 - p(label), and so the gradient, accurate when p(label) is near 1.
// A NaN logit makes other_sum or label_logit NaN.
// With a cap c above 0, a logit x stands for c tanh(x / c), and what replaces it is multiplied by 1 - tanh^2.
struct SoftmaxSlice {
  Type type;
  void* logits;           // [rows, width], width > 0
  const int64_t* labels;  // [rows]
  int64_t first_token;
  int64_t rows;
  int64_t width;
  float* running_max;  // [rows]
  float* other_sum;    // [rows]
  float* label_logit;  // [rows]
  float* rescale;      // [rows]
  float cap = 0;
};

// Turns a tile of attention scores into their softmax, in place. Row r belongs to the query at column q =
// first_query + r % queries, which lies below `width`. It sees the columns j with 0 <= q - j < window, and
// the others become 0. With a cap c above 0, a score x stands for c tanh(x / c). `grads` goes from the
// gradient of the softmax to that of the scores.
struct AttentionWeights {
  Type type;
  void* scores;  // [rows, width]
  void* grads;   // [rows, width], or null
  int64_t rows;
  int64_t width;
  int64_t queries;
  int64_t first_query;
  int64_t window;  // Above 0.
  float cap;
  // One for each `queries` rows, or null: a further score, not capped, that joins only the denominator.
  const float* sinks = nullptr;
};

}  // namespace peftrun::kernels
