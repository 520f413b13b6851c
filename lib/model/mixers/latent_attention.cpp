#include "model/mixers/latent_attention.hpp"

#include "ops/attention/cached_latents.hpp"

namespace peftrun {

LatentAttention::LatentAttention(BlockParameters& parameters, const LatentAttentionConfig& config)
    : config_(config),
      layer_(parameters.layer()),
      query_width_(config.shape.heads * config.shape.key_size()),
      expanded_width_(config.shape.heads * (config.shape.own_size + config.shape.value_size)) {
  constexpr Module::Part kPart = Module::Part::kMixer;
  const NormStyle norms{.epsilon = config.norm_epsilon};
  LayerNames compressions{"self_attn.kv_a_proj_with_mqa"};
  if (config.query_rank > 0) compressions.insert(compressions.begin(), "self_attn.q_a_proj");
  compression_ = parameters.linears(compressions, config.hidden,
                                    {config.query_rank, config.latent_size + config.shape.shared_size}, kPart,
                                    config.bias);
  if (config.query_rank > 0) {
    query_norm_ = parameters.norm("self_attn.q_a_layernorm", config.query_rank, norms);
    queries_ = parameters.linears({"self_attn.q_b_proj"}, config.query_rank, {query_width_}, kPart);
  } else {
    queries_ = parameters.linears({"self_attn.q_proj"}, config.hidden, {query_width_}, kPart);
  }
  latent_norm_ = parameters.norm("self_attn.kv_a_layernorm", config.latent_size, norms);
  expansion_ = parameters.linears({"self_attn.kv_b_proj"}, config.latent_size, {expanded_width_}, kPart);
  if (config.has_head_gate) head_gate_.emplace(parameters, config.hidden, config.shape.heads);
  out_ = parameters.linears({"self_attn.o_proj"}, config.shape.heads * config.shape.value_size,
                            {config.hidden}, kPart, config.bias);
}

Tensor LatentAttention::forward(const Tensor& x, const BlockCall& call) const {
  Tensor attended = attend(x, call);
  if (head_gate_) attended = head_gate_->forward(attended, x, call);
  return call.linear(out_, attended);
}

Tensor LatentAttention::attend(const Tensor& x, const BlockCall& call) const {
  const BatchContext& batch = call.batch;
  const LatentShape& shape = config_.shape;
  const Tensors compressed =
      call.linear(compression_, x)
          .split_with_sizes({config_.query_rank, config_.latent_size, shape.shared_size}, 1);
  const Tensor queries =
      grow_queries(call.linear(queries_, query_norm_ ? call.norm(*query_norm_, compressed[0]).normed : x,
                               config_.rope ? LinearOutput::kOverwritten : LinearOutput::kRead),
                   config_.query_growth, batch);
  const LatentTokens tokens{call.norm(latent_norm_, compressed[1]).normed, compressed[2]};
  const LatentRule rule =
      config_.rope ? LatentRule{config_.scale, batch.rotary.at(*config_.rope), config_.adjacent_pairs}
                   : LatentRule{config_.scale};
  if (batch.is_decoding) {
    const AffineMap expansion = affine_map_of(call.groups[expansion_.index].projection, config_.latent_size,
                                              call.weights, call.compute);
    return attend_cached_latents(queries, tokens, expansion, shape, rule, batch.positions,
                                 batch.pages[layer_], call.compute);
  }
  if (!batch.caches.empty())
    fill_latent_caches(tokens, rule, batch.sequences, batch.pages[layer_], call.compute);
  const LatentHeads heads{batch.to_places(queries), batch.to_places(call.linear(expansion_, tokens.latents)),
                          batch.to_places(tokens.shared_keys)};
  return batch.to_tokens(latent_attention(heads, shape, rule, batch.sequences, call.compute));
}

CacheShape LatentAttention::cache_shape() const {
  return {.token_elements = config_.latent_size + config_.shape.shared_size};
}

// Of attention's seven matmuls over half of the pairs, four are as deep as a key and three as a value.
Flops LatentAttention::flops() const {
  const LatentShape& shape = config_.shape;
  const int64_t values = shape.heads * shape.value_size;
  const int64_t weights =
      config_.hidden * (config_.query_rank + config_.latent_size + shape.shared_size + values) +
      (query_norm_ ? config_.query_rank : config_.hidden) * query_width_ +
      config_.latent_size * expanded_width_;
  return {Flops::kPerFrozenWeight * weights, 4 * query_width_ + 3 * values};
}

void LatentAttention::count_memory(const BlockParameters& parameters, MemoryLedger& ledger) const {
  const Cost compressed = ledger.linear(parameters[compression_], {}, /*is_input_saved=*/false);
  ledger.hold(compressed * 2);  // And its normed parts.
  if (query_norm_) ledger.norm_of_new(parameters[*query_norm_].front(), ledger.matrix(config_.query_rank));
  const Cost queries = ledger.linear(parameters[queries_], {}, /*is_input_saved=*/false);
  if (config_.query_growth) ledger.forward(queries * 2);
  ledger.norm_of_new(parameters[latent_norm_].front(), ledger.matrix(config_.latent_size));
  // A decoding step has kv_b_proj as one matrix, with its adapters, and may copy that.
  ledger.forward(queries + kOnce * ledger.matrix(expanded_width_).token * real(2 * config_.latent_size));
  const Cost expanded = ledger.linear(parameters[expansion_], queries, /*is_input_saved=*/false,
                                      ledger.latent_attention_saves_inputs());
  const MemoryLedger::Attended ungated = ledger.latent_attention(config_.shape, queries + expanded);
  const auto [attended, is_saved] =
      head_gate_ ? head_gate_->count_memory(parameters, ledger, ungated, {}) : ungated;
  ledger.linear(parameters[out_], attended, is_saved);
}

}  // namespace peftrun
