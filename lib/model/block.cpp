#include "model/block.hpp"

#include <ATen/TensorOperators.h>

namespace peftrun {

Block::Block(BlockParameters parameters, int64_t hidden, const BlockLayout& layout,
             const Make<Mixer>& make_mixer, const Make<FeedForward>& make_ffn)
    : parameters_(std::move(parameters)),
      hidden_(hidden),
      parallel_residual_(layout.parallel_residual),
      branch_scale_(layout.branch_scale),
      pre_mixer_norm_(optional_norm(layout.pre_mixer_norm)),
      mixer_(make_mixer(parameters_)),
      post_mixer_norm_(optional_norm(layout.post_mixer_norm, layout.post_norm_epsilon)),
      pre_ffn_norm_(optional_norm(layout.pre_ffn_norm)),
      ffn_(make_ffn(parameters_)),
      post_ffn_norm_(optional_norm(layout.post_ffn_norm, layout.post_norm_epsilon)) {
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
  const Flops mixing = mixer_->flops();
  const int64_t extra = per_layer_input_ ? per_layer_input_->flops().per_token : 0;
  return {mixing.per_token + ffn_->flops().per_token + extra, mixing.per_token_pair};
}

Block Block::with_bias(std::string_view key) const {
  Block changed = *this;
  changed.parameters_.enable_bias(key);
  return changed;
}

Block::Output Block::forward(const Tensor& hidden, const BlockCall& call, LinearOutput output) const {
  const auto enter = [&](const std::optional<Handle>& norm, const Tensor& x, const Tensor& residual) {
    if (norm) return call.norm(*norm, x, residual);
    const Tensor sum = Output{x, residual}.sum();
    return Normalized{sum, sum};
  };
  const auto leave = [&](const std::optional<Handle>& norm, const Tensor& x) {
    const Tensor normed = norm ? call.norm(*norm, x).normed : x;
    return branch_scale_ == 1 ? normed : normed * branch_scale_;
  };
  if (per_layer_input_) per_layer_input_->prepare(hidden, call);
  const Normalized first = enter(pre_mixer_norm_, hidden, {});
  const Tensor mixed = leave(post_mixer_norm_, mixer_->forward(first.normed, call));
  const Normalized second = parallel_residual_ && !pre_ffn_norm_
                                ? first
                                : enter(pre_ffn_norm_, first.sum, parallel_residual_ ? Tensor() : mixed);
  // A norm needs its input's values on the way back.
  if (post_ffn_norm_ || per_layer_input_) output = LinearOutput::kRead;
  const Tensor update = leave(post_ffn_norm_, ffn_->forward(second.normed, call, output));
  Output result{parallel_residual_ ? update + mixed : update, second.sum};
  if (per_layer_input_) {
    const Tensor sum = result.sum();
    result = {per_layer_input_->forward(sum, call), sum};
  }
  if (output_scale_) result = {result.sum() * call.tensor(*output_scale_).to(hidden.scalar_type()), {}};
  return result;
}

void Block::count_memory(MemoryLedger& ledger) const {
  const Cost hidden = ledger.matrix(hidden_);
  if (per_layer_input_) per_layer_input_->count_preparation(parameters_, ledger);
  if (pre_mixer_norm_) {
    ledger.norm(parameters_[*pre_mixer_norm_].front(), hidden);
    ledger.hold(hidden);
  }
  mixer_->count_memory(parameters_, ledger);
  ledger.hold(hidden);
  if (post_mixer_norm_) ledger.norm_of_new(parameters_[*post_mixer_norm_].front(), hidden);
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
