#include "engine/split_block.hpp"

#include <ATen/TensorOperators.h>

#include <algorithm>
#include <span>
#include <utility>

#include "model/weights/expert_units.hpp"

namespace peftrun {
namespace {

void add_in_float32(Tensor& sum, const Tensor& term) {
  sum = sum.defined() ? sum.add_(term) : term.to(at::kFloat, /*non_blocking=*/false, /*copy=*/true);
}

}  // namespace

Tensors SplitBlock::Between::joined() const {
  Tensors all{x, weights};
  all.insert(all.end(), rest.begin(), rest.end());
  return all;
}

SplitBlock::Between SplitBlock::Between::of(const Tensors& joined) {
  return {joined.at(0), joined.at(1), {joined.begin() + 2, joined.end()}};
}

SplitBlock::SplitBlock(const Decoder& decoder, int layer, const BatchContext& batch,
                       const WeightSource& weights, const Tensors& activations, bool records)
    : decoder_(&decoder), layer_(layer), batch_(&batch), weights_(&weights) {
  if (records) start_graph_.emplace(activations, [this](const Tensors& inputs) { return start(inputs); });
  values_ = Between::of(records ? start_graph_->outputs() : start(activations));
}

Tensors SplitBlock::start(const Tensors& activations) {
  Tensors shared(activations.begin() + 1, activations.end());
  const BlockCall call = decoder_->block_call(layer_, *batch_, *weights_, shared);
  const Block::Midpoint middle =
      block().before_ffn(decoder_->block_input(layer_, activations.front(), *batch_, *weights_), call);
  const RoutedFeedForward::Routed routed = routed_ffn_of(block())->before_experts(middle.ffn_input, call);
  choices_ = routed.routing.choices.contiguous().cpu();
  block_carries_ = middle.carried.size();
  ffn_carries_ = routed.carried.defined();
  Between between{routed.x, routed.routing.weights, middle.carried};
  if (ffn_carries_) between.rest.push_back(routed.carried);
  between.rest.insert(between.rest.end(), shared.begin(), shared.end());
  return between.joined();
}

bool SplitBlock::is_chosen(ExpertRange experts) const {
  return std::ranges::any_of(std::span(choices_.data_ptr<int64_t>(), choices_.numel()),
                             [&](int64_t expert) { return expert >= experts.first && expert < experts.end; });
}

Tensor SplitBlock::mix(const Tensor& x, const Tensor& weights, ExpertRange experts) const {
  Tensors shared;
  return routed_ffn_of(block())->experts().forward(
      x, {choices_, weights}, decoder_->block_call(layer_, *batch_, *weights_, shared), experts);
}

void SplitBlock::run_experts(ExpertRange experts) {
  if (is_chosen(experts)) add_in_float32(sum_, mix(values_.x, values_.weights, experts));
}

Tensors SplitBlock::end(const Tensors& mixed_and_rest) const {
  auto next = mixed_and_rest.begin() + 1;
  const Tensors carried(next, next + static_cast<int64_t>(block_carries_));
  next += std::ssize(carried);
  const Tensor ffn_carried = ffn_carries_ ? *next++ : Tensor();
  Tensors shared(next, mixed_and_rest.end());
  const BlockCall call = decoder_->block_call(layer_, *batch_, *weights_, shared);
  const Tensor update = routed_ffn_of(block())->after_experts(mixed_and_rest.front(), ffn_carried, call);
  return decoder_->block_output(layer_, block().after_ffn(update, carried, call), call);
}

Tensors SplitBlock::finish() {
  const Tensor& x = values_.x;
  Tensors inputs = std::exchange(values_.rest, {});
  inputs.insert(inputs.begin(),
                sum_.defined() ? std::exchange(sum_, {}).to(x.scalar_type()) : x.new_zeros(x.sizes()));
  if (!start_graph_) return end(inputs);
  return end_graph_.emplace(inputs, [this](const Tensors& leaves) { return end(leaves); }).outputs();
}

void SplitBlock::backward_finish(const Tensors& output_grads) {
  const Tensors grads = std::exchange(end_graph_, {}).value().backward(output_grads);
  mixed_grad_ = grads.front();
  grads_.rest = {grads.begin() + 1, grads.end()};
}

void SplitBlock::backward_experts(ExpertRange experts) {
  if (!is_chosen(experts)) return;
  const Tensors grads = Graph({values_.x, values_.weights}, [&](const Tensors& inputs) {
                          return Tensors{mix(inputs[0], inputs[1], experts)};
                        }).backward(Tensors{mixed_grad_});
  add_in_float32(sum_, grads[0]);
  add_in_float32(grads_.weights, grads[1]);
}

Tensors SplitBlock::backward_start() {
  grads_.x = std::exchange(sum_, {}).to(values_.x.scalar_type());
  values_ = {};
  mixed_grad_.reset();
  return std::exchange(start_graph_, {}).value().backward(std::exchange(grads_, {}).joined());
}

}  // namespace peftrun
