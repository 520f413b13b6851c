#include "engine/gradient_shards.hpp"

namespace peftrun {

GradientShards::GradientShards(const std::vector<ParameterBlock>& blocks, Collectives& group)
    : blocks_(blocks), group_(group) {
  for (const ParameterBlock& block : blocks)
    starts_.push_back(starts_.back() + block.flat.numel() / group.size());
  for (size_t layer = 0; layer < blocks.size() && reduces(); ++layer) {
    const Tensor& flat = blocks[layer].flat;
    Buffer& buffer = buffer_of(layer);
    if (buffer.whole.defined() && buffer.whole.numel() >= flat.numel()) continue;
    buffer = {.whole = flat.new_empty({flat.numel()}),
              .reduced = flat.new_empty({flat.numel() / group.size()})};
  }
  shards_ = blocks.front().flat.new_zeros({size()});
  // Once and for all: a graph that is recorded on the way forward may keep a view of a gradient.
  for (size_t layer = 0; layer < blocks.size(); ++layer)
    blocks[layer].bind_gradients(reduces() ? buffer_of(layer).whole : part(shards_, layer));
}

void GradientShards::Buffer::collect() {
  if (!destination.defined()) return;
  reduction.wait();
  destination.add_(reduced.narrow(0, 0, destination.numel()));
  destination.reset();
}

void GradientShards::begin_block(int layer) {
  if (!reduces()) return;
  Buffer& buffer = buffer_of(layer);
  buffer.collect();
  buffer.whole.narrow(0, 0, blocks_[layer].flat.numel()).zero_();
}

void GradientShards::end_block(int layer) {
  const int64_t count = blocks_[layer].flat.numel();
  if (count == 0 || !reduces()) return;
  Buffer& buffer = buffer_of(layer);
  buffer.destination = part(shards_, layer);
  buffer.reduction = group_.reduce_scatter(buffer.reduced.narrow(0, 0, count / group_.size()),
                                           buffer.whole.narrow(0, 0, count));
}

const Tensor& GradientShards::finish() {
  for (Buffer& buffer : buffers_) buffer.collect();
  return shards_;
}

}  // namespace peftrun
