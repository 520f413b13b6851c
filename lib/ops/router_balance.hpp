#pragma once

#include "ops/attention/attention.hpp"

namespace peftrun {

// The routers' auxiliary load-balancing loss on one micro-batch. For an example it is E sum_e f_e P_e, where
// f_e is the fraction of tokens with expert e in their top k and P_e its mean probability, both over all
// blocks. It is taken by example, so it does not depend on how examples are assigned to ranks and
// micro-batches.
class RouterBalance {
 public:
  RouterBalance(const Sequences& sequences, int64_t experts);

  // Counts a block's routing, until the forward pass is finished. As in transformers, that is by the softmax
  // of the logits, [tokens, experts], whatever the router. Returns them, and adds the loss's gradient to
  // theirs.
  Tensor observe(const Tensor& logits, int64_t top_k);

  // After the forward pass: the sum of each example's loss times its tokens, float64 [1]. The backward pass
  // then adds the gradient of `weight` times that.
  Tensor finish(double weight);

 private:
  Tensor membership_;    // [examples, tokens]: 1 where the token is the example's.
  Tensor token_counts_;  // [examples, experts], summed over tokens and blocks, as are
  Tensor probabilities_;
  int64_t blocks_ = 0;
  Tensor gradient_;  // [tokens, experts]
};

}  // namespace peftrun
