#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "model/per_layer_input.hpp"
#include "model/sublayer.hpp"

namespace peftrun {

// How half of a block joins the residual: as `branch` times its output, plus `residual` times that.
struct ResidualScales {
  double branch = 1;
  double residual = 1;
};

// Where a block has norms, by their paths within it. An empty name is a norm that it lacks.
struct BlockLayout {
  std::string_view pre_mixer_norm = "input_layernorm";
  std::string_view post_mixer_norm;
  std::string_view pre_ffn_norm = "post_attention_layernorm";
  std::string_view post_ffn_norm;
  std::optional<float> post_norm_epsilon;  // If it is not the other norms'.
  // Both halves read the block's input, and without a pre_ffn_norm they do so through the same norm.
  bool parallel_residual = false;
  ResidualScales mixer_scales;
  ResidualScales ffn_scales;
  std::optional<PerLayerInputConfig> per_layer_input;
  std::string_view output_scale;  // A stored number that multiplies the block's output.
};

// A decoder block: a mixer and a feed-forward, each behind a norm and on a residual. It may lack either.
class Block {
 public:
  // Empty for a half that the block lacks, whose norms it then lacks too.
  template <typename Half>
  using Make = std::function<std::shared_ptr<const Half>(BlockParameters&)>;

  Block(BlockParameters parameters, int64_t hidden, const BlockLayout& layout, const Make<Mixer>& make_mixer,
        const Make<FeedForward>& make_ffn);

  const BlockParameters& parameters() const { return parameters_; }
  Modules modules() const;  // In the order of a forward pass.
  const Mixer* mixer() const { return mixer_.get(); }
  const FeedForward* ffn() const { return ffn_.get(); }
  bool has_parallel_residual() const { return parallel_residual_; }
  double branch_scale() const { return ffn_scales_.branch; }
  CacheShape cache_shape() const { return mixer_ ? mixer_->cache_shape() : CacheShape(); }
  Flops flops() const;
  Block with_bias(std::string_view key) const;

  // The output is their sum, which the caller can fuse with a norm.
  struct Output {
    Tensor update;
    Tensor residual;  // Undefined if it is in `update` already.

    Tensor sum() const { return residual.defined() ? update.add(residual) : update; }
  };
  // hidden: [tokens, hidden]. `output` says whether anything will read the update's values.
  Output forward(const Tensor& hidden, const BlockCall& call, LinearOutput output) const;
  void count_memory(MemoryLedger& ledger) const;

  // forward() is these two around the feed-forward, for a pass that runs that apart.
  struct Midpoint {
    Tensor ffn_input;
    Tensors carried;  // All else that after_ffn() needs. Each is defined.
  };
  Midpoint before_ffn(const Tensor& hidden, const BlockCall& call) const;
  Output after_ffn(const Tensor& ffn_output, const Tensors& carried, const BlockCall& call) const;
  // Whether the backward pass of after_ffn() needs the values of `ffn_output`, as a norm's does.
  bool reads_ffn_output() const { return post_ffn_norm_ || per_layer_input_; }

 private:
  using Handle = BlockParameters::Handle;
  std::optional<Handle> optional_norm(std::string_view name, std::optional<float> epsilon = {});
  // The mixer's update, and the residual that it joins. `normed` gets the mixer's input.
  Output run_mixer(const Tensor& hidden, const BlockCall& call, Tensor& normed) const;

  BlockParameters parameters_;
  int64_t hidden_;
  bool parallel_residual_;
  ResidualScales mixer_scales_;
  ResidualScales ffn_scales_;
  std::optional<Handle> pre_mixer_norm_;
  std::shared_ptr<const Mixer> mixer_;
  std::optional<Handle> post_mixer_norm_;
  std::optional<Handle> pre_ffn_norm_;
  std::shared_ptr<const FeedForward> ffn_;
  std::optional<Handle> post_ffn_norm_;
  std::optional<PerLayerInput> per_layer_input_;
  std::optional<Handle> output_scale_;
};

// For a half whose constructor takes the parameters and a config.
template <typename Half, typename Config>
auto make_half(Config config) {
  return [config](BlockParameters& parameters) { return std::make_shared<const Half>(parameters, config); };
}

}  // namespace peftrun
