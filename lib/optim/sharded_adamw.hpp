#pragma once

#include <array>

#include "config/fwd.hpp"
#include "engine/gradient_shards.hpp"

namespace peftrun {

// AdamW in which each rank holds the moments of, and updates, its 1/N of every block, then all-gathers the
// result.
class ShardedAdamW {
 public:
  // The blocks and the group must outlive it.
  ShardedAdamW(const std::vector<ParameterBlock>& blocks, const TrainConfig& config, Collectives& group);

  GradientShards& gradients() { return gradients_; }

  // Drops the gradient of frozen values, and gives the L2 norm of the rest; not finite if any rank's part is
  // not. All ranks must call it.
  double gradient_norm();

  // Applies the gradient, divided by `loss_scale` and clipped, and clears it. `norm` is gradient_norm() /
  // loss_scale.
  void step(double learning_rate, double norm, double loss_scale = 1);

  // Its state: this rank's part of a block's two moments, as views, and the number of steps that were
  // applied.
  Tensor own_means(size_t layer) const { return gradients_.part(means_, layer); }
  Tensor own_squares(size_t layer) const { return gradients_.part(squares_, layer); }
  int64_t updates() const { return updates_.item<int64_t>(); }
  void set_updates(int64_t updates) { updates_.fill_(updates); }

 private:
  // This rank's ranges of the parameters of one group.
  struct Ranges {
    std::vector<Tensor> parameters;
    std::vector<Tensor> gradients;
    std::vector<Tensor> means;
    std::vector<Tensor> squares;
    std::vector<Tensor> frozen;  // One for each range, undefined where nothing is.

    // AdamW's decay, but not of frozen values.
    void decay(double factor) const;
  };

  Tensor own_part(const Tensor& flat) const { return flat.view({group_.size(), -1})[group_.rank()]; }

  const std::vector<ParameterBlock>& blocks_;
  std::array<double, 2> betas_;
  double epsilon_;
  double weight_decay_;
  double max_grad_norm_;
  double loraplus_ratio_;
  Collectives& group_;
  GradientShards gradients_;
  Tensor means_;
  Tensor squares_;
  Tensor updates_;  // The number so far, as the fused kernel wants it: a float32 on the device.
  std::array<Ranges, kParameterGroups> ranges_;
};

}  // namespace peftrun
