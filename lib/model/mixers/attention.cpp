#include "model/mixers/attention.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "ops/sparse/sparse_attention.hpp"

namespace peftrun {
namespace {

// Moves each head's adjacent pairs to where RoPE expects them. Scores do not change when queries and keys are
// reordered alike. x: [tokens, heads * head_size].
Tensor split_pairs(const Tensor& x, int64_t head_size, int64_t pairs) {
  if (pairs == 0) return x;
  const Tensors parts =
      x.unflatten(1, {-1, head_size}).split_with_sizes({2 * pairs, head_size - 2 * pairs}, 2);
  return at::cat({parts[0].unflatten(2, {pairs, 2}).mT().flatten(2), parts[1]}, 2).flatten(1);
}

}  // namespace

Tensor grow_queries(const Tensor& queries, const std::optional<QueryGrowth>& growth,
                    const BatchContext& batch) {
  if (!growth) return queries;
  if (!growth->is_power && !batch.is_decoding && batch.sequences.longest + growth->offset <= growth->period)
    return queries;
  const Tensor positions = batch.to_tokens(batch.positions) + growth->offset;
  const Tensor factors =
      growth->is_power ? (positions.to(at::kFloat) / growth->period + 1).pow(growth->beta)
                       : positions.div(growth->period, "floor").to(at::kFloat).log1p() * growth->beta + 1;
  return queries * factors.to(queries.scalar_type()).unsqueeze(1);
}

// No query sees beyond its chunk, so each chunk can be a sequence of its own.
Sequences cut_into_chunks(const Sequences& sequences, int64_t chunk, at::Device device) {
  if (sequences.longest <= chunk) return sequences;
  std::vector<int32_t> boundaries{0};
  for (const int32_t end : sequences.boundaries) {
    while (boundaries.back() < end)
      boundaries.push_back(static_cast<int32_t>(std::min<int64_t>(boundaries.back() + chunk, end)));
  }
  return Sequences::from_boundaries(std::move(boundaries), device);
}

Attention::Attention(BlockParameters& parameters, AttentionConfig config)
    : config_(std::move(config)),
      layer_(parameters.layer()),
      epsilon_(parameters.norms().epsilon),
      q_width_(config_.shape.heads * config_.shape.head_size),
      kv_width_(config_.shape.kv_heads * config_.shape.head_size),
      projected_widths_{q_width_ * (config_.gate == AttentionGate::kWithQueries ? 2 : 1), kv_width_,
                        kv_width_} {
  constexpr Module::Part kPart = Module::Part::kMixer;
  if (config_.borrowed_keys || config_.values_from_keys) {
    projected_widths_.resize(config_.borrowed_keys ? 1 : 2);
    config_.qkv.resize(projected_widths_.size());
  }
  qkv_ = parameters.linears(config_.qkv, config_.hidden, projected_widths_, kPart, config_.qkv_bias);
  if (config_.qk_norm == QkNorm::kEachHead || config_.qk_norm == QkNorm::kAllHeads) {
    const auto declare = [&](const std::string& name, int64_t width) {
      qk_norms_.push_back(
          parameters.norm(name, config_.qk_norm == QkNorm::kAllHeads ? width : config_.shape.head_size));
    };
    declare(config_.qk_norm_names[0], q_width_);
    if (!config_.borrowed_keys) declare(config_.qk_norm_names[1], kv_width_);
  }
  if (config_.has_sinks) sinks_ = parameters.tensor("self_attn.sinks", {config_.shape.heads});
  if (config_.has_head_gate) head_gate_.emplace(parameters, config_.hidden, config_.shape.heads);
  if (config_.gate == AttentionGate::kOwnLayer)
    gate_ = parameters.linears({"self_attn.gate_proj"}, config_.hidden, {q_width_}, kPart);
  if (config_.has_gate_bias) gate_bias_ = parameters.tensor("self_attn.gate_bias", {config_.shape.heads});
  out_ = parameters.linears({config_.out}, q_width_, {config_.hidden}, kPart, config_.out_bias);
}

Tensor Attention::forward_among(const KeySelection* selection, const Tensor& x, const BlockCall& call) const {
  Tensor gate;
  const bool rotates_in_place = config_.rope && !prepares_heads();
  const LinearOutput output = rotates_in_place ? LinearOutput::kOverwritten : LinearOutput::kRead;
  Tensor attended = attend(call.linear(qkv_, x, output), selection, gate, call);
  if (head_gate_) attended = head_gate_->forward(attended, x, call);
  if (gate_) gate = own_gate(x, call);
  return call.linear(out_, gate.defined() ? attended * std::exchange(gate, {}).sigmoid() : attended);
}

Tensor Attention::own_gate(const Tensor& x, const BlockCall& call) const {
  Tensor gate = call.linear(*gate_, x);
  if (!gate_bias_) return gate;
  return (gate.unflatten(1, {-1, config_.shape.head_size}) + call.tensor(*gate_bias_).to(gate.scalar_type()))
      .flatten(1);
}

Tensor Attention::rotate_ahead(const Tensor& projected, const RotaryTable& rotary,
                               const BlockCall& call) const {
  const RotaryTable table{call.batch.to_tokens(rotary.cos), call.batch.to_tokens(rotary.sin)};
  const int64_t heads = config_.shape.heads + config_.shape.kv_heads;
  const int64_t head_size = config_.shape.head_size;
  if (call.compute.reference) {
    const Tensors parts = projected.split_with_sizes({heads * head_size, kv_width_}, 1);
    return at::cat({rotate_reference(parts[0].unflatten(1, {heads, head_size}), table).flatten(1), parts[1]},
                   1);
  }
  const auto rotated = [=](const Tensor& x, bool backward) {
    const Tensor copy = x.clone(at::MemoryFormat::Contiguous);
    rotate(copy, heads, head_size, table, backward);
    return Tensors{copy};
  };
  return record({projected}, [&](const Tensors& inputs) {
    return Differentiable{rotated(inputs[0], false),
                          [=](const Tensors& grads) { return rotated(grads[0], true); }};
  })[0];
}

Tensor Attention::attend(Tensor qkv, const KeySelection* selection, Tensor& gate,
                         const BlockCall& call) const {
  const BatchContext& batch = call.batch;
  const AttentionShape& shape = config_.shape;
  if (config_.qkv_by_head) qkv = qkv.unflatten(1, {-1, 3, shape.head_size}).transpose(1, 2).flatten(1);
  RotaryTable rotary = config_.rope ? batch.rotary.at(*config_.rope) : RotaryTable();
  if (config_.norms_after_rope) qkv = rotate_ahead(qkv, std::exchange(rotary, {}), call);
  AttentionRule rule = config_.rule;
  if (sinks_) rule.sinks = call.tensor(*sinks_).flatten();
  if (batch.is_decoding && selection != nullptr)
    return sparse_attend_cached(prepare_heads(qkv, gate, call), shape, rule, batch.positions, rotary,
                                batch.pages[layer_], *selection, call.compute);
  if (batch.is_decoding) {
    const int64_t owner = config_.borrowed_keys ? config_.borrowed_keys->layer : layer_;
    return attend_cached(prepare_heads(qkv, gate, call), shape, rule, batch.positions, rotary,
                         batch.pages[owner], call.compute);
  }
  if (prepares_heads()) qkv = join_heads(prepare_heads(qkv, gate, call), call);
  if (!batch.caches.empty() && !config_.borrowed_keys) {
    const Tensors parts = qkv.split_with_sizes({q_width_, kv_width_, kv_width_}, 1);
    fill_caches({parts[0], parts[1], parts[2]}, shape, batch.sequences, rotary, batch.pages[layer_],
                call.compute);
  }
  if (selection != nullptr)
    return batch.to_tokens(sparse_attention(batch.to_places(qkv), shape, rule, batch.sequences, rotary,
                                            *selection, call.compute));
  const Sequences sequences =
      rule.is_chunked ? cut_into_chunks(batch.sequences, rule.window, call.compute.device) : batch.sequences;
  return batch.to_tokens(attention(batch.to_places(qkv), shape, rule, sequences, rotary, call.compute));
}

bool Attention::prepares_heads() const {
  return config_.qk_norm != QkNorm::kNone || config_.norms_values || projected_widths_.size() < 3 ||
         config_.lends_keys || config_.query_growth || config_.adjacent_pairs > 0 ||
         config_.gate == AttentionGate::kWithQueries;
}

Tensor Attention::normed(size_t which, const Tensor& x, const BlockCall& call) const {
  if (config_.qk_norm == QkNorm::kNone) return x;
  if (config_.qk_norm == QkNorm::kAllHeads) return call.norm(qk_norms_[which], x).normed;
  const Tensor heads = x.reshape({-1, config_.shape.head_size});
  return (qk_norms_.empty() ? call.weightless_norm(heads, epsilon_)
                            : call.norm(qk_norms_[which], heads).normed)
      .view(x.sizes());
}

QkvColumns Attention::prepare_heads(const Tensor& projected, Tensor& gate, const BlockCall& call) const {
  const int64_t head_size = config_.shape.head_size;
  const Tensors parts = projected.split_with_sizes(projected_widths_, 1);
  // For the few rows of decoding, norming all heads is cheaper than first copying out the wanted ones.
  const auto normed_part = [&](size_t which) {
    return call.batch.is_decoding && config_.qk_norm == QkNorm::kEachHead
               ? normed(which, projected, call).split_with_sizes(projected_widths_, 1)[which]
               : normed(which, parts[which], call);
  };
  Tensor queries;
  if (config_.gate == AttentionGate::kWithQueries) {
    const Tensors halves = parts[0].unflatten(1, {-1, 2, head_size}).unbind(2);
    queries = halves[0].flatten(1);
    gate = halves[1].flatten(1);
  }
  queries = queries.defined() ? normed(0, queries, call) : normed_part(0);
  queries = grow_queries(queries, config_.query_growth, call.batch);
  queries = split_pairs(queries, head_size, config_.adjacent_pairs);
  if (config_.borrowed_keys) return {queries};

  const Tensor keys = split_pairs(normed_part(1), head_size, config_.adjacent_pairs);
  Tensor values = parts.back();
  if (config_.norms_values)
    values = call.weightless_norm(values.reshape({-1, head_size}), epsilon_).view(values.sizes());
  return {queries, keys, values};
}

Tensor Attention::join_heads(const QkvColumns& heads, const BlockCall& call) const {
  if (config_.borrowed_keys) return at::cat({heads.queries, call.shared.at(config_.borrowed_keys->slot)}, 1);
  if (config_.lends_keys) call.shared.push_back(at::cat({heads.keys, heads.values}, 1));
  return at::cat({heads.queries, heads.keys, heads.values}, 1);
}

CacheShape Attention::cache_shape() const {
  return {.token_elements = config_.borrowed_keys ? 0 : 2 * kv_width_, .window = config_.rule.window};
}

// Causal attention is seven matmuls, forward and back, over half of the pairs.
Flops Attention::flops() const {
  const int64_t widths =
      std::reduce(projected_widths_.begin(), projected_widths_.end()) + q_width_ * (gate_ ? 2 : 1);
  return {Flops::kPerFrozenWeight * config_.hidden * widths, 7 * q_width_};
}

void Attention::count_preparation(const BlockParameters& parameters, const Cost& projected,
                                  MemoryLedger& ledger) const {
  const Cost queries = ledger.matrix(q_width_);
  const Cost keys = config_.borrowed_keys ? Cost() : ledger.matrix(kv_width_);
  const Cost changed = queries + keys * (config_.norms_values ? 2 : 1);
  const Cost both = projected + ledger.matrix(q_width_ + 2 * kv_width_);
  const auto count_norm = [&](size_t which, const Cost& size) {
    ledger.save(size);
    if (which < qk_norms_.size()) return ledger.norm(parameters[qk_norms_[which]].front(), size);
    ledger.weightless_norm(config_.shape.head_size, size);
  };
  ledger.forward(both + changed * 2);
  if (config_.qk_norm != QkNorm::kNone) {
    count_norm(0, queries);
    count_norm(1, keys);
  }
  if (config_.norms_values) count_norm(2, keys);
  ledger.backward(both + changed);
  if (config_.lends_keys) ledger.share(keys * 2);
}

void Attention::count_memory(const BlockParameters& parameters, MemoryLedger& ledger) const {
  const Cost projected = ledger.linear(parameters[qkv_], {}, /*is_input_saved=*/false);
  const Cost qkv = ledger.matrix(q_width_ + 2 * kv_width_);
  const Cost gate = ledger.matrix(q_width_);
  if (config_.qkv_by_head || config_.norms_after_rope) ledger.forward(qkv * 2);
  if (prepares_heads()) count_preparation(parameters, projected, ledger);
  if (config_.gate == AttentionGate::kWithQueries) ledger.hold(gate);
  const MemoryLedger::Attended ungated = ledger.attention(config_.shape, config_.rule, qkv);
  const auto [attended, is_saved] =
      head_gate_ ? head_gate_->count_memory(parameters, ledger, ungated, qkv) : ungated;
  if (config_.gate == AttentionGate::kNone) {
    ledger.linear(parameters[out_], qkv + attended, is_saved);
    return;
  }
  if (gate_) ledger.linear(parameters[*gate_], qkv + attended, /*is_input_saved=*/true);
  if (gate_bias_) ledger.forward(qkv + attended + gate * 2);
  ledger.save(gate * (is_saved ? 1 : 2));  // The sigmoid, and what it multiplies.
  ledger.backward(gate * 3);
  ledger.linear(parameters[out_], qkv + attended + gate * 2, /*is_input_saved=*/false);
}

}  // namespace peftrun
