#include "model/block.hpp"

#include <ATen/TensorOperators.h>

namespace peftrun {
namespace {

using OptionalNorm = std::optional<BlockParameters::Handle>;

// Adds the residual, and norms the sum.
Normalized enter_half(const OptionalNorm& norm, const Block::Output& input, const BlockCall& call) {
  if (norm) return call.norm(*norm, input.update, input.residual);
  const Tensor sum = input.sum();
  return {sum, sum};
}

Block::Output leave_half(const OptionalNorm& norm, const Block::Output& output, const ResidualScales& scales,
                         const BlockCall& call) {
  const auto times = [](const Tensor& x, double factor) { return factor == 1 ? x : x * factor; };
  return {times(norm ? call.norm(*norm, output.update).normed : output.update, scales.branch),
          times(output.residual, scales.residual)};
}

}  // namespace

Block::Block(BlockParameters parameters, int64_t hidden, const BlockLayout& layout,
             const Make<Mixer>& make_mixer, const Make<FeedForward>& make_ffn)
    : parameters_(std::move(parameters)),
      hidden_(hidden),
      parallel_residual_(layout.parallel_residual),
      mixer_scales_(layout.mixer_scales),
      ffn_scales_(layout.ffn_scales) {
  if (make_mixer) {
    pre_mixer_norm_ = optional_norm(layout.pre_mixer_norm);
    mixer_ = make_mixer(parameters_);
    post_mixer_norm_ = optional_norm(layout.post_mixer_norm, layout.post_norm_epsilon);
  }
  if (make_ffn) {
    pre_ffn_norm_ = optional_norm(layout.pre_ffn_norm);
    ffn_ = make_ffn(parameters_);
    post_ffn_norm_ = optional_norm(layout.post_ffn_norm, layout.post_norm_epsilon);
  }
  if (layout.per_layer_input) per_layer_input_.emplace(parameters_, *layout.per_layer_input);
  if (!layout.output_scale.empty()) output_scale_ = parameters_.tensor(layout.output_scale, {1});
}

std::optional<Block::Handle> Block::optional_norm(std::string_view name, std::optional<float> epsilon) {
  if (name.empty()) return std::nullopt;
  NormStyle style = parameters_.norms();
  style.epsilon = epsilon.value_or(style.epsilon);
  return parameters_.norm(name, hidden_, style);
}

Modules Block::modules() const {
  Modules all;
  for (const Modules& group : parameters_.groups()) all.insert(all.end(), group.begin(), group.end());
  return all;
}

Flops Block::flops() const {
  const Flops mixing = mixer_ ? mixer_->flops() : Flops();
  const int64_t extra = per_layer_input_ ? per_layer_input_->flops().per_token : 0;
  return {mixing.per_token + (ffn_ ? ffn_->flops().per_token : 0) + extra, mixing.per_token_pair};
}

Block Block::with_bias(std::string_view key) const {
  Block changed = *this;
  changed.parameters_.enable_bias(key);
  return changed;
}

Block::Output Block::forward(const Tensor& hidden, const BlockCall& call, LinearOutput output) const {
  if (!ffn_) {
    Tensor normed;
    return run_mixer(hidden, call, normed);
  }
  const Midpoint middle = before_ffn(hidden, call);
  return after_ffn(ffn_->forward(middle.ffn_input, call, reads_ffn_output() ? LinearOutput::kRead : output),
                   middle.carried, call);
}

Block::Output Block::run_mixer(const Tensor& hidden, const BlockCall& call, Tensor& normed) const {
  if (!mixer_) return {hidden};
  const Normalized input = enter_half(pre_mixer_norm_, {hidden}, call);
  normed = input.normed;
  return leave_half(post_mixer_norm_, {mixer_->forward(normed, call), input.sum}, mixer_scales_, call);
}

Block::Midpoint Block::before_ffn(const Tensor& hidden, const BlockCall& call) const {
  if (per_layer_input_) per_layer_input_->prepare(hidden, call);
  Tensor normed;
  const Output mixed = run_mixer(hidden, call, normed);
  if (parallel_residual_ && !pre_ffn_norm_) return {normed, {mixed.residual, mixed.update}};
  const Normalized input =
      enter_half(pre_ffn_norm_, parallel_residual_ ? Output{mixed.residual} : mixed, call);
  return {input.normed, parallel_residual_ ? Tensors{input.sum, mixed.update} : Tensors{input.sum}};
}

Block::Output Block::after_ffn(const Tensor& ffn_output, const Tensors& carried,
                               const BlockCall& call) const {
  Output result = leave_half(post_ffn_norm_, {ffn_output, carried.front()}, ffn_scales_, call);
  if (parallel_residual_) result.update = result.update + carried.back();
  if (per_layer_input_) {
    const Tensor sum = result.sum();
    result = {per_layer_input_->forward(sum, call), sum};
  }
  if (output_scale_) result = {result.sum() * call.tensor(*output_scale_).to(ffn_output.scalar_type()), {}};
  return result;
}

void Block::count_memory(MemoryLedger& ledger) const {
  const Cost hidden = ledger.matrix(hidden_);
  if (per_layer_input_) per_layer_input_->count_preparation(parameters_, ledger);
  if (pre_mixer_norm_) {
    ledger.norm(parameters_[*pre_mixer_norm_].front(), hidden);
    ledger.hold(hidden);
  }
  if (mixer_) {
    mixer_->count_memory(parameters_, ledger);
    ledger.hold(hidden);
  }
  if (post_mixer_norm_) ledger.norm_of_new(parameters_[*post_mixer_norm_].front(), hidden);
  if (!ffn_) return;
  if (pre_ffn_norm_) {
    if (!parallel_residual_) ledger.save(hidden);  // The sum with the residual.
    ledger.norm(parameters_[*pre_ffn_norm_].front(), hidden);
    ledger.hold(hidden);
  }
  if (!parallel_residual_) ledger.hold(hidden);
  ffn_->count_memory(parameters_, ledger);
  if (post_ffn_norm_) ledger.norm_of_new(parameters_[*post_ffn_norm_].front(), hidden);
  if (!per_layer_input_) return;
  ledger.hold(hidden * 2);
  per_layer_input_->count_memory(parameters_, ledger);
}

}  // namespace peftrun
