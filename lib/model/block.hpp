#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "model/per_layer_input.hpp"
#include "model/residual/normed_connection.hpp"
#include "model/sublayer.hpp"

namespace peftrun {

// Makes a mixer or a feed-forward, which declares its parameters.
template <typename Half>
using MakeSublayer = std::function<std::shared_ptr<const Half>(BlockParameters&)>;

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

  // If set, they replace a half's norms and scales.
  Connection::Make mixer_connection;
  Connection::Make ffn_connection;
  // A branch before the two halves, which takes the whole residual as it is, and is added to it.
  MakeSublayer<Mixer> residual_mixer;
  // Of a last block, in place of the final norm: the block's output is what this reads of the residual.
  Connection::Make exit;
};

// A decoder block: a mixer and a feed-forward, each with its connection to the residual. It may lack either.
class Block {
 public:
  // Empty for a half that the block lacks, whose norms it then lacks too.
  template <typename Half>
  using Make = MakeSublayer<Half>;

  Block(BlockParameters parameters, int64_t hidden, const BlockLayout& layout, const Make<Mixer>& make_mixer,
        const Make<FeedForward>& make_ffn);

  const BlockParameters& parameters() const { return parameters_; }
  Modules modules() const;  // In the order of a forward pass.
  const Mixer* mixer() const { return mixer_.get(); }
  const FeedForward* ffn() const { return ffn_.get(); }
  bool has_parallel_residual() const { return parallel_residual_; }
  double branch_scale() const { return branch_scale_; }
  CacheShape cache_shape() const;
  Flops flops() const;
  Block with_bias(std::string_view key) const;

  using Output = PendingSum;
  // hidden: [tokens, ModelSpec::residual_width()]. `output` says whether anything will read the update's
  // values.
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
  bool reads_ffn_output() const { return (ffn_ && ffn_connection_->reads_output()) || per_layer_input_; }

 private:
  // The mixer's update, and the residual that it joins. `input` gets what the mixer read.
  Output run_mixer(const Tensor& hidden, const BlockCall& call, Tensor& input) const;

  BlockParameters parameters_;
  int64_t hidden_;
  bool parallel_residual_;
  bool shares_mixer_input_;  // Whether the feed-forward reads what the mixer did.
  double branch_scale_;
  std::shared_ptr<const Mixer> residual_mixer_;
  std::shared_ptr<const Connection> mixer_connection_;
  std::shared_ptr<const Mixer> mixer_;
  std::shared_ptr<const Connection> ffn_connection_;
  std::shared_ptr<const FeedForward> ffn_;
  std::shared_ptr<const Connection> exit_;
  std::optional<PerLayerInput> per_layer_input_;
  std::optional<BlockParameters::Handle> output_scale_;
};

// For a half whose constructor takes the parameters and a config.
template <typename Half, typename HalfConfig>
auto make_half(const HalfConfig& config) {
  return [config](BlockParameters& parameters) { return std::make_shared<const Half>(parameters, config); };
}

}  // namespace peftrun
