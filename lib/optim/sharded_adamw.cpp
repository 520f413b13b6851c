#include "optim/sharded_adamw.hpp"

#include <ATen/ops/_fused_adamw.h>
#include <ATen/ops/linalg_vector_norm.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "config/sections/train.hpp"

namespace peftrun {

ShardedAdamW::ShardedAdamW(const std::vector<ParameterBlock>& blocks, const TrainConfig& config,
                           Collectives& group)
    : blocks_(blocks),
      betas_(config.adam_betas),
      epsilon_(config.adam_epsilon),
      weight_decay_(config.weight_decay),
      max_grad_norm_(config.max_grad_norm),
      loraplus_ratio_(config.loraplus_ratio),
      group_(group),
      gradients_(blocks, group) {
  const Tensor& gradients = gradients_.finish();
  means_ = gradients.new_zeros(gradients.sizes());
  squares_ = gradients.new_zeros(gradients.sizes());
  updates_ = gradients.new_zeros({});
  for (size_t layer = 0; layer < blocks.size(); ++layer) {
    const int64_t size = blocks[layer].flat.numel() / group.size();
    int64_t begin = 0;
    for (size_t kind = 0; kind < kParameterGroups; ++kind) {
      const int64_t end =
          std::clamp<int64_t>(blocks[layer].group_ends.at(kind) - group.rank() * size, 0, size);
      if (begin == end) continue;
      Ranges& to = ranges_.at(kind);
      to.parameters.push_back(own_part(blocks[layer].flat).slice(0, begin, end));
      to.gradients.push_back(gradients_.part(gradients, layer).slice(0, begin, end));
      to.means.push_back(own_means(layer).slice(0, begin, end));
      to.squares.push_back(own_squares(layer).slice(0, begin, end));
      const Tensor& frozen = blocks[layer].frozen;
      to.frozen.push_back(frozen.defined() ? own_part(frozen).slice(0, begin, end) : Tensor());
      begin = end;
    }
  }
}

void ShardedAdamW::Ranges::decay(double factor) const {
  for (size_t i = 0; i < parameters.size(); ++i) {
    const Tensor decayed = parameters[i].mul(factor);
    parameters[i].copy_(frozen[i].defined() ? parameters[i].where(frozen[i], decayed) : decayed);
  }
}

double ShardedAdamW::gradient_norm() {
  const Tensor& shards = gradients_.finish();
  const Tensor squared = shards.new_zeros({1}, at::kDouble);
  // A block at a time, since a float64 sum may first widen its whole input.
  for (size_t layer = 0; layer < blocks_.size(); ++layer) {
    // With no gradient ever, a frozen value's moments stay zero, and so does its update.
    if (const Tensor& frozen = blocks_[layer].frozen; frozen.defined())
      gradients_.part(shards, layer).masked_fill_(own_part(frozen), 0);
    squared.add_(
        at::linalg_vector_norm(gradients_.part(shards, layer), 2, std::nullopt, false, at::kDouble).square());
  }
  group_.all_reduce(squared).wait();
  return std::sqrt(squared.item<double>());
}

void ShardedAdamW::step(double learning_rate, double norm, double loss_scale) {
  const double clip = max_grad_norm_ > 0 ? std::min(1.0, max_grad_norm_ / (norm + 1e-6)) : 1.0;
  gradients_.finish().mul_(clip / loss_scale);
  updates_.add_(1);
  const auto update = [&](ParameterGroup kind, double rate, double decay) {
    const Ranges& group = ranges_.at(static_cast<size_t>(kind));
    if (group.parameters.empty()) return;
    if (decay > 0 && std::ranges::any_of(group.frozen, [](const Tensor& mask) { return mask.defined(); }))
      group.decay(1 - rate * std::exchange(decay, 0));
    at::_fused_adamw_(group.parameters, group.gradients, group.means, group.squares, {},
                      std::vector(group.parameters.size(), updates_), rate, betas_[0], betas_[1], decay,
                      epsilon_, /*amsgrad=*/false,
                      /*maximize=*/false);
  };
  update(ParameterGroup::kPlain, learning_rate, weight_decay_);
  update(ParameterGroup::kBoosted, learning_rate * loraplus_ratio_, weight_decay_);
  update(ParameterGroup::kUndecayed, learning_rate, 0);
  gradients_.clear();

  if (group_.size() == 1) return;
  std::vector<Pending> gathers;
  for (const ParameterBlock& block : blocks_) {
    if (block.flat.numel() > 0)
      gathers.push_back(group_.all_gather(block.flat, own_part(block.flat).clone()));
  }
  for (Pending& gather : gathers) gather.wait();
}

}  // namespace peftrun
