#include "model/block.hpp"

#include <ATen/TensorOperators.h>

#include <utility>

namespace peftrun {

Block::Block(BlockParameters parameters, int64_t hidden, const BlockLayout& layout,
             const Make<Mixer>& make_mixer, const Make<FeedForward>& make_ffn)
    : parameters_(std::move(parameters)),
      hidden_(hidden),
      parallel_residual_(layout.parallel_residual),
      shares_mixer_input_(layout.parallel_residual && layout.pre_ffn_norm.empty()),
      branch_scale_(layout.ffn_scales.branch) {
  const auto connect = [&](const Connection::Make& make, const NormedConnectionConfig& usual,
                           const std::function<void()>& declare_half) -> std::shared_ptr<const Connection> {
    if (make) return make(parameters_, declare_half);
    return std::make_shared<NormedConnection>(parameters_, usual, declare_half);
  };
  if (layout.residual_mixer) residual_mixer_ = layout.residual_mixer(parameters_);
  if (make_mixer) {
    mixer_connection_ = connect(layout.mixer_connection,
                                {hidden, layout.pre_mixer_norm, layout.post_mixer_norm,
                                 layout.post_norm_epsilon, layout.mixer_scales},
                                [&] { mixer_ = make_mixer(parameters_); });
  }
  if (make_ffn) {
    ffn_connection_ = connect(
        layout.ffn_connection,
        {hidden, layout.pre_ffn_norm, layout.post_ffn_norm, layout.post_norm_epsilon, layout.ffn_scales},
        [&] { ffn_ = make_ffn(parameters_); });
  }
  if (layout.per_layer_input) per_layer_input_.emplace(parameters_, *layout.per_layer_input);
  if (!layout.output_scale.empty()) output_scale_ = parameters_.tensor(layout.output_scale, {1});
  if (layout.exit) exit_ = layout.exit(parameters_, [] {});
}

Modules Block::modules() const {
  Modules all;
  for (const Modules& group : parameters_.groups()) all.insert(all.end(), group.begin(), group.end());
  return all;
}

CacheShape Block::cache_shape() const {
  CacheShape shape = mixer_ ? mixer_->cache_shape() : CacheShape();
  if (residual_mixer_) shape.state_elements += residual_mixer_->cache_shape().state_elements;
  return shape;
}

Flops Block::flops() const {
  Flops sum;
  const auto add = [&](const auto&... parts) {
    for (const Flops& part : {(parts ? parts->flops() : Flops())...})
      sum = {sum.per_token + part.per_token, sum.per_token_pair + part.per_token_pair};
  };
  add(residual_mixer_, mixer_connection_, mixer_, ffn_connection_, ffn_, per_layer_input_, exit_);
  return sum;
}

Block Block::with_bias(std::string_view key) const {
  Block changed = *this;
  changed.parameters_.enable_bias(key);
  return changed;
}

Block::Output Block::forward(const Tensor& hidden, const BlockCall& call, LinearOutput output) const {
  if (!ffn_) {
    Tensor input;
    return run_mixer(hidden, call, input);
  }
  const Midpoint middle = before_ffn(hidden, call);
  return after_ffn(ffn_->forward(middle.ffn_input, call, reads_ffn_output() ? LinearOutput::kRead : output),
                   middle.carried, call);
}

Block::Output Block::run_mixer(const Tensor& hidden, const BlockCall& call, Tensor& input) const {
  Output residual{hidden};
  if (residual_mixer_) residual = {residual_mixer_->forward(hidden, call), hidden};
  if (!mixer_) return residual;
  const Connection::Reading reading = mixer_connection_->read(std::exchange(residual, {}), call);
  input = reading.input;
  return mixer_connection_->join(mixer_->forward(input, call), reading.carried, call);
}

Block::Midpoint Block::before_ffn(const Tensor& hidden, const BlockCall& call) const {
  if (per_layer_input_) per_layer_input_->prepare(hidden, call);
  Tensor mixer_input;
  const Output mixed = run_mixer(hidden, call, mixer_input);
  if (shares_mixer_input_) return {mixer_input, {mixed.residual, mixed.update}};
  auto [input, carried] = ffn_connection_->read(parallel_residual_ ? Output{mixed.residual} : mixed, call);
  if (parallel_residual_) carried.push_back(mixed.update);
  return {input, carried};
}

Block::Output Block::after_ffn(const Tensor& ffn_output, const Tensors& carried,
                               const BlockCall& call) const {
  Output result = ffn_connection_->join(ffn_output, carried, call);
  if (parallel_residual_) result.update = result.update + carried.back();
  if (per_layer_input_) {
    const Tensor sum = result.sum();
    result = {per_layer_input_->forward(sum, call), sum};
  }
  if (output_scale_) result = {result.sum() * call.tensor(*output_scale_).to(ffn_output.scalar_type()), {}};
  return exit_ ? Output{exit_->read(result, call).input} : result;
}

void Block::count_memory(MemoryLedger& ledger) const {
  const Cost hidden = ledger.matrix(hidden_);
  if (per_layer_input_) per_layer_input_->count_preparation(parameters_, ledger);
  if (residual_mixer_) residual_mixer_->count_memory(parameters_, ledger);
  if (mixer_) {
    mixer_connection_->count_read(parameters_, /*is_new=*/residual_mixer_ != nullptr, ledger);
    mixer_->count_memory(parameters_, ledger);
    ledger.hold(hidden);
    mixer_connection_->count_join(parameters_, ledger);
  }
  if (!ffn_) return;
  ffn_connection_->count_read(parameters_, /*is_new=*/!parallel_residual_, ledger);
  ffn_->count_memory(parameters_, ledger);
  ffn_connection_->count_join(parameters_, ledger);
  if (per_layer_input_) {
    ledger.hold(hidden * 2);
    per_layer_input_->count_memory(parameters_, ledger);
  }
  if (exit_) exit_->count_read(parameters_, /*is_new=*/true, ledger);
}

}  // namespace peftrun
