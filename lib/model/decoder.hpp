#pragma once

#include <functional>

#include "model/model_spec.hpp"

namespace peftrun {

// What is attached to a module. Any part may be empty.
struct Attachment {
  LinearAdapter* linear = nullptr;
  VectorAdapter norm_weight;
  VectorAdapter bias;
};

using AdapterLookup = std::function<Attachment(const Module&)>;

// A model's blocks, with adapters attached. It holds weights' names only, and knows nothing of ranks.
class Decoder {
 public:
  // The adapters must outlive it.
  Decoder(ModelSpec spec, const Compute& compute, const AdapterLookup& adapters);

  // `boundaries` and `positions` are a PackedBatch's. In generation a sequence may start past position 0.
  BatchContext context(const std::vector<int32_t>& boundaries, const std::vector<int64_t>& positions) const;

  // `activations` and the result are the hidden states, [tokens, residual width], and then BlockCall::shared.
  // The first block takes the embedding's rows as they are, and then any layer embedding's, and the last
  // block's output has passed the final norm.
  Tensors block_forward(int layer, const Tensors& activations, const BatchContext& batch,
                        const WeightSource& weights) const;

  // block_forward() is these two around the block, for a pass that runs that in steps.
  Tensor block_input(int layer, const Tensor& hidden, const BatchContext& batch,
                     const WeightSource& weights) const;
  Tensors block_output(int layer, const Block::Output& output, const BlockCall& call) const;
  // Whether anything will read the values of the block's output.
  bool is_output_read(int layer, const BatchContext& batch) const;
  BlockCall block_call(int layer, const BatchContext& batch, const WeightSource& weights,
                       Tensors& shared) const {
    return {blocks_.at(layer), batch, weights, compute_, shared};
  }
  const ModelSpec& spec() const { return spec_; }

  // Has the block's layers, but for its experts, keep their dequantized weights in `store`.
  void keep_weights(int layer, const WeightSource& weights, DenseWeights& store) const;

 private:
  Tensor enter(const Tensor& embedded, const BatchContext& batch, const WeightSource& weights) const;

  ModelSpec spec_;
  Compute compute_;
  std::vector<std::vector<AttachedGroup>> blocks_;
  NormLayer final_norm_;
};

}  // namespace peftrun
