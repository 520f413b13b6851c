#pragma once

#include "model/batch_context.hpp"
#include "model/block_parameters.hpp"
#include "model/cost/memory_ledger.hpp"
#include "ops/autograd.hpp"
#include "ops/linear/projection.hpp"
#include "ops/norm.hpp"

namespace peftrun {

// A group of BlockParameters as the ops take it, with its adapters attached.
struct AttachedGroup {
  Projection projection;
  NormLayer norm;
  std::string tensor;  // Its name in the weight source.
};

// One block's run over one micro-batch.
struct BlockCall {
  using Handle = BlockParameters::Handle;

  const std::vector<AttachedGroup>& groups;  // By handle.
  const BatchContext& batch;
  const WeightSource& weights;
  const Compute& compute;
  // What blocks hand on beside the hidden states, such as keys and values that later ones share. A sublayer
  // may read them and add to them.
  Tensors& shared;

  Tensor linear(Handle layers, const Tensor& x, LinearOutput output = LinearOutput::kRead) const {
    return groups[layers.index].projection.forward(x, batch.token_keys, weights, compute, output);
  }
  // For layers that BlockParameters::keep_float32() has marked.
  Tensor float32_linear(Handle layers, const Tensor& x) const {
    Compute wide = compute;
    wide.dtype = at::kFloat;
    return groups[layers.index].projection.forward(x.to(at::kFloat), batch.token_keys, weights, wide);
  }
  Normalized norm(Handle layer, const Tensor& x, const Tensor& residual = {}) const {
    return peftrun::norm(x, residual, groups[layer.index].norm, weights, compute);
  }
  // RMSNorm without a weight.
  Tensor weightless_norm(const Tensor& x, float epsilon) const {
    return peftrun::norm(x, {}, {.epsilon = epsilon}, weights, compute).normed;
  }
  // A float32 copy, which may outlive the lease, as [first dimension, the others].
  Tensor tensor(Handle handle) const {
    return weights.weight(groups[handle.index].tensor).stored().to(at::kFloat, false, /*copy=*/true);
  }
};

// Of a forward and a backward pass together.
struct Flops {
  static constexpr int64_t kPerFrozenWeight = 4;

  int64_t per_token = 0;
  int64_t per_token_pair = 0;  // For each two tokens of one sequence.
};

// What the two halves of a block have in common. They are immutable, and know nothing of ranks or adapters.
class Sublayer {
 public:
  virtual ~Sublayer() = default;

  // For load balancing, and for the size of the embedding's slices.
  virtual Flops flops() const = 0;
  // Tells the planner what forward() and its backward pass allocate, op by op.
  virtual void count_memory(const BlockParameters& parameters, MemoryLedger& ledger) const = 0;
};

// Moves information between the tokens of a sequence: attention, or a recurrence.
class Mixer : public Sublayer {
 public:
  // x and the result: [tokens, hidden].
  virtual Tensor forward(const Tensor& x, const BlockCall& call) const = 0;

  virtual CacheShape cache_shape() const = 0;
};

// Works on each token by itself: an MLP, or experts.
class FeedForward : public Sublayer {
 public:
  // x and the result: [tokens, hidden]. `output` says whether anything will read the result's values.
  virtual Tensor forward(const Tensor& x, const BlockCall& call, LinearOutput output) const = 0;
};

}  // namespace peftrun
