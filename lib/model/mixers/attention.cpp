#include "model/mixers/attention.hpp"

#include <ATen/ops/cat.h>

#include "model/mixers/key_value_cache.hpp"

namespace peftrun {

Attention::Attention(BlockParameters& parameters, AttentionConfig config)
    : config_(std::move(config)),
      layer_(parameters.layer()),
      q_width_(config_.shape.heads * config_.shape.head_size),
      kv_width_(config_.shape.kv_heads * config_.shape.head_size) {
  qkv_ = parameters.linears(config_.qkv, config_.hidden, {q_width_, kv_width_, kv_width_},
                            Module::Part::kMixer, config_.qkv_bias);
  if (config_.qk_norm) {
    for (const char* name : {"self_attn.q_norm", "self_attn.k_norm"})
      qk_norms_.push_back(parameters.norm(name, config_.shape.head_size));
  }
  out_ =
      parameters.linears({config_.out}, q_width_, {config_.hidden}, Module::Part::kMixer, config_.out_bias);
}

Tensor Attention::forward(const Tensor& x, const BlockCall& call) const {
  const BatchContext& batch = call.batch;
  const int64_t head_size = config_.shape.head_size;
  const int64_t tokens = x.size(0);
  Tensor qkv = call.linear(qkv_, x);
  if (config_.qkv_by_head) qkv = qkv.view({tokens, -1, 3, head_size}).transpose(1, 2).reshape({tokens, -1});
  if (!qk_norms_.empty()) {
    Tensors parts = qkv.split_with_sizes({q_width_, kv_width_, kv_width_}, 1);
    for (size_t i = 0; i < qk_norms_.size(); ++i)
      parts[i] = call.norm(qk_norms_[i], parts[i].reshape({-1, head_size})).normed.view({tokens, -1});
    qkv = at::cat(parts, 1);
  }
  const RotaryTable rotary = batch.rotary.empty() ? RotaryTable() : batch.rotary[config_.rope];
  const Tensor attended = batch.caches.empty() ? attention(batch.to_places(qkv), config_.shape, config_.rule,
                                                           batch.sequences, rotary, call.compute)
                                               : attend_with_caches(qkv, rotary, call);
  return call.linear(out_, batch.to_tokens(attended));
}

// A prefill takes the same fused attention as training.
Tensor Attention::attend_with_caches(const Tensor& qkv, const RotaryTable& rotary,
                                     const BlockCall& call) const {
  const BatchContext& batch = call.batch;
  const AttentionShape& shape = config_.shape;
  const Tensor heads = qkv.view({qkv.size(0), -1, shape.head_size});
  const int64_t first_rotated = batch.is_decoding ? 0 : shape.heads;
  const Tensor rotated =
      rotate_reference(heads.slice(1, first_rotated, shape.heads + shape.kv_heads), rotary);
  const Tensor keys = rotated.slice(1, -shape.kv_heads);
  const Tensor values = heads.slice(1, -shape.kv_heads);
  Tensors attended;
  for (size_t i = 0; i < batch.caches.size(); ++i) {
    const int64_t begin = batch.sequences.boundaries[i];
    const int64_t end = batch.sequences.boundaries[i + 1];
    auto& cache = dynamic_cast<KeyValueCache&>(*batch.caches[i]->blocks[layer_]);
    cache.append(keys.slice(0, begin, end), values.slice(0, begin, end), config_.rule.window);
    if (batch.is_decoding)
      attended.push_back(cache.attend(rotated[begin].narrow(0, 0, shape.heads), config_.rule));
  }
  return batch.is_decoding ? at::cat(attended)
                           : attention(qkv, shape, config_.rule, batch.sequences, rotary, call.compute);
}

std::unique_ptr<Cache> Attention::new_cache() const { return std::make_unique<KeyValueCache>(); }

int64_t Attention::cache_elements(int64_t tokens) const {
  return 2 * kv_width_ * KeyValueCache::capacity(tokens, config_.rule.window);
}

// Causal attention is seven matmuls, forward and back, over half of the pairs.
Flops Attention::flops() const {
  return {Flops::kPerFrozenWeight * config_.hidden * 2 * (q_width_ + kv_width_), 7 * q_width_};
}

void Attention::count_memory(const BlockParameters& parameters, MemoryLedger& ledger) const {
  const Cost qkv = ledger.linear(parameters[qkv_], {}, /*is_input_saved=*/false);
  if (config_.qkv_by_head) ledger.forward(qkv * 2);
  if (!qk_norms_.empty()) {
    const Cost normed = ledger.matrix(q_width_ + kv_width_);
    ledger.forward(qkv * 2 + normed * 2);
    ledger.norm_of_new(parameters[qk_norms_[0]].front(), ledger.matrix(q_width_));
    ledger.norm_of_new(parameters[qk_norms_[1]].front(), ledger.matrix(kv_width_));
    ledger.backward(qkv * 2 + normed);
  }
  const auto [attended, is_saved] = ledger.attention(config_.shape, config_.rule, qkv);
  ledger.linear(parameters[out_], qkv + attended, is_saved);
}

}  // namespace peftrun
