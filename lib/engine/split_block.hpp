#pragma once

#include <optional>

#include "model/decoder.hpp"
#include "model/ffn/routed_experts.hpp"

namespace peftrun {

// One micro-batch's way through a block whose experts are in units of their own. It waits between the steps,
// so that all micro-batches of a pass share each unit's gather. The block's own unit is leased for every
// step.
class SplitBlock {
 public:
  // Runs the block up to its experts. With `records`, the way back may follow. `activations` are as
  // Decoder::block_forward()'s, and the other arguments must outlive it.
  SplitBlock(const Decoder& decoder, int layer, const BatchContext& batch, const WeightSource& weights,
             const Tensors& activations, bool records);

  // Under the lease of their unit.
  void run_experts(ExpertRange experts);
  // Runs the rest of the block. Experts that were not run count as zero.
  Tensors finish();

  // The way back, in this order. The experts keep no graph, and are run again.
  void backward_finish(const Tensors& output_grads);
  void backward_experts(ExpertRange experts);
  Tensors backward_start();

 private:
  // What lies between the steps, and on the way back its gradients.
  struct Between {
    Tensor x;  // The experts' input.
    Tensor weights;
    Tensors rest;  // The block's carried tensors, any of the feed-forward's, and BlockCall::shared.

    Tensors joined() const;
    static Between of(const Tensors& joined);
  };

  const Block& block() const { return decoder_->spec().block(layer_); }
  Tensors start(const Tensors& activations);
  Tensor mix(const Tensor& x, const Tensor& weights, ExpertRange experts) const;
  Tensors end(const Tensors& mixed_and_rest) const;
  bool is_chosen(ExpertRange experts) const;

  const Decoder* decoder_;
  int layer_;
  const BatchContext* batch_;
  const WeightSource* weights_;
  size_t block_carries_ = 0;
  bool ffn_carries_ = false;
  Tensor choices_;  // On the host.
  Between values_;
  Between grads_;
  Tensor sum_;  // In float32: of the experts' outputs, and on the way back of their input's gradients.
  Tensor mixed_grad_;
  std::optional<Graph> start_graph_;
  std::optional<Graph> end_graph_;
};

}  // namespace peftrun
