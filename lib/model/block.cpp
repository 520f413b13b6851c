#include "model/block.hpp"

#include <ATen/TensorOperators.h>

namespace peftrun {

Block::Block(BlockParameters parameters, int64_t hidden, const BlockLayout& layout,
             const Make<Mixer>& make_mixer, const Make<FeedForward>& make_ffn)
    : parameters_(std::move(parameters)),
      hidden_(hidden),
      parallel_residual_(layout.parallel_residual),
      pre_mixer_norm_(parameters_.norm(layout.pre_mixer_norm, hidden)),
      mixer_(make_mixer(parameters_)),
      post_mixer_norm_(optional_norm(layout.post_mixer_norm)),
      pre_ffn_norm_(parameters_.norm(layout.pre_ffn_norm, hidden)),
      ffn_(make_ffn(parameters_)),
      post_ffn_norm_(optional_norm(layout.post_ffn_norm)) {}

std::optional<Block::Handle> Block::optional_norm(std::string_view name) {
  return name.empty() ? std::nullopt : std::optional(parameters_.norm(name, hidden_));
}

Modules Block::modules() const {
  Modules all;
  for (const Modules& group : parameters_.groups()) all.insert(all.end(), group.begin(), group.end());
  return all;
}

Flops Block::flops() const {
  const Flops mixing = mixer_->flops();
  return {mixing.per_token + ffn_->flops().per_token, mixing.per_token_pair};
}

Block Block::with_bias(std::string_view key) const {
  Block changed = *this;
  changed.parameters_.enable_bias(key);
  return changed;
}

Block::Output Block::forward(const Tensor& hidden, const BlockCall& call, LinearOutput output) const {
  const auto through = [&](const std::optional<Handle>& norm, const Tensor& x) {
    return norm ? call.norm(*norm, x).normed : x;
  };
  const Normalized first = call.norm(pre_mixer_norm_, hidden);
  const Tensor mixed = through(post_mixer_norm_, mixer_->forward(first.normed, call));
  const Normalized second = call.norm(pre_ffn_norm_, first.sum, parallel_residual_ ? Tensor() : mixed);
  // A norm needs its input's values on the way back.
  const Tensor update = through(
      post_ffn_norm_, ffn_->forward(second.normed, call, post_ffn_norm_ ? LinearOutput::kRead : output));
  return {parallel_residual_ ? update + mixed : update, second.sum};
}

void Block::count_memory(MemoryLedger& ledger) const {
  const Cost hidden = ledger.matrix(hidden_);
  ledger.norm(parameters_[pre_mixer_norm_].front(), hidden);
  ledger.hold(hidden);
  mixer_->count_memory(parameters_, ledger);
  ledger.hold(hidden);
  if (post_mixer_norm_) ledger.norm_of_new(parameters_[*post_mixer_norm_].front(), hidden);
  if (!parallel_residual_) ledger.save(hidden);  // The sum with the residual.
  ledger.norm(parameters_[pre_ffn_norm_].front(), hidden);
  ledger.hold(hidden * (parallel_residual_ ? 1 : 2));
  ffn_->count_memory(parameters_, ledger);
  if (post_ffn_norm_) ledger.norm_of_new(parameters_[*post_ffn_norm_].front(), hidden);
}

}  // namespace peftrun
