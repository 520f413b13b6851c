#pragma once

#include "model/sublayer.hpp"
#include "ops/activation.hpp"

namespace peftrun {

struct PerLayerInputConfig {
  int64_t hidden = 0;
  int64_t width = 0;  // Of one block's input.
  int64_t layers = 0;
  Activation activation = Activation::kGeluTanh;
  std::string_view decoder_prefix;
};

// Gemma's per-layer embeddings: a third branch of each block, which gates an embedding of the token that is
// the block's own. All blocks' inputs are the first of BlockCall::shared, [tokens, layers * width].
class PerLayerInput {
 public:
  PerLayerInput(BlockParameters& parameters, const PerLayerInputConfig& config);

  // In the first block, turns the layer embedding's rows into the inputs, by adding a projection of the
  // embedded tokens, [tokens, hidden].
  void prepare(const Tensor& embedded, const BlockCall& call) const;
  // x and the result: [tokens, hidden].
  Tensor forward(const Tensor& x, const BlockCall& call) const;

  Flops flops() const { return {Flops::kPerFrozenWeight * 2 * config_.hidden * config_.width}; }
  void count_preparation(const BlockParameters& parameters, MemoryLedger& ledger) const;
  void count_memory(const BlockParameters& parameters, MemoryLedger& ledger) const;

 private:
  PerLayerInputConfig config_;
  int64_t layer_;
  BlockParameters::Handle model_projection_;  // These two exist in the first block only.
  BlockParameters::Handle projection_norm_;
  BlockParameters::Handle gate_;
  BlockParameters::Handle projection_;
  BlockParameters::Handle norm_;
};

}  // namespace peftrun
