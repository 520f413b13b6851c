#include "model/mixers/indexed_attention.hpp"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>

#include <algorithm>

#include "kernels/api/cached_attention.hpp"

namespace peftrun {

IndexedAttention::IndexedAttention(BlockParameters& parameters, IndexedAttentionConfig config)
    : config_(std::move(config)),
      layer_(parameters.layer()),
      attention_(parameters, config_.attention),
      projection_(parameters.linears({"self_attn.indexer.index_qk_proj"}, config_.attention.hidden,
                                     {(config_.heads + 1) * config_.head_size}, Module::Part::kMixer)),
      query_norm_(parameters.norm("self_attn.indexer.q_layernorm", config_.head_size)),
      key_norm_(parameters.norm("self_attn.indexer.k_layernorm", config_.head_size)) {
  for (const BlockParameters::Handle modules : {projection_, query_norm_, key_norm_})
    parameters.detach(modules);
}

Tensor IndexedAttention::forward(const Tensor& x, const BlockCall& call) const {
  const std::optional<KeySelection> selection = select(x, call);
  return attention_.forward_among(selection ? &*selection : nullptr, x, call);
}

std::optional<KeySelection> IndexedAttention::select(const Tensor& x, const BlockCall& call) const {
  const BatchContext& batch = call.batch;
  const int64_t dense = config_.budget.dense_length();
  const PageTable* const cached = batch.is_decoding ? batch.pages[layer_].table.get() : nullptr;
  const bool is_sparse =
      (cached != nullptr ? std::ranges::max(cached->lengths) : batch.sequences.longest) > dense;
  if (!is_sparse && batch.caches.empty()) return std::nullopt;

  const at::NoGradGuard no_grad;
  const int64_t size = config_.head_size;
  const Tensor projected = batch.to_places(call.linear(projection_, x));
  const Tensor keys = projected.slice(1, config_.heads * size);
  if (!batch.caches.empty()) cache_keys(keys, batch);
  if (!is_sparse) return std::nullopt;

  const std::vector<int32_t>& boundaries = batch.sequences.boundaries;
  const RotaryTable& rotary = batch.rotary.at(config_.attention.rope.value());
  KeySelection selection{config_.budget, Tensors(boundaries.size() - 1)};
  for (size_t i = 0; i < selection.groups.size(); ++i) {
    const int64_t length = cached != nullptr ? cached->lengths[i] : boundaries[i + 1] - boundaries[i];
    if (length <= dense) continue;
    const int64_t count = cached != nullptr ? 1 : length - dense;
    const auto last_rows = [&](const Tensor& all) { return all.narrow(0, boundaries[i + 1] - count, count); };
    const Tensor heads = last_rows(projected).slice(1, 0, config_.heads * size).reshape({-1, size});
    const Tensor queries = rotate_reference(call.norm(query_norm_, heads).normed.view({count, -1, size}),
                                            {last_rows(rotary.cos), last_rows(rotary.sin)});
    Tensors runs;
    if (cached == nullptr) {
      runs.push_back(keys.narrow(0, boundaries[i], length));
    } else {
      for (const Tensor& page : *cached->pages[i]) runs.push_back(keys_in(page, batch));
    }
    selection.groups[i] = select_key_groups(queries, group_keys(at::cat(runs).slice(0, 0, length), call),
                                            length - count, config_.budget, call.compute);
  }
  return selection;
}

Tensor IndexedAttention::keys_in(const Tensor& page, const BatchContext& batch) const {
  const int64_t start =
      batch.pages[layer_].offset + attention_.cache_shape().token_elements * kernels::kPageTokens;
  return page.narrow(0, start, kernels::kPageTokens * config_.head_size).view({kernels::kPageTokens, -1});
}

void IndexedAttention::cache_keys(const Tensor& keys, const BatchContext& batch) const {
  const PageTable& table = *batch.pages[layer_].table;
  int64_t row = 0;
  for (size_t i = 0; i < table.pages.size(); ++i) {
    while (const int64_t left = batch.sequences.boundaries[i + 1] - row) {
      const int64_t position = table.lengths[i] - left;
      const int64_t slot = position % kernels::kPageTokens;
      const Tensor run =
          keys_in((*table.pages[i])[position / kernels::kPageTokens], batch).slice(0, slot, slot + left);
      run.copy_(keys.narrow(0, row, run.size(0)));
      row += run.size(0);
    }
  }
}

// A group is rotated as its first token is.
Tensor IndexedAttention::group_keys(const Tensor& keys, const BlockCall& call) const {
  const Rope& rope = config_.rope;
  const int64_t size = config_.budget.group_size;
  const int64_t end = keys.size(0) / size * size;
  const Tensor means =
      keys.slice(0, 0, end).unflatten(0, {-1, size}).to(at::kFloat).mean(1).to(keys.scalar_type());
  const bool is_long = !rope.long_frequencies.empty() && keys.size(0) > rope.short_length;
  const RotaryTable rotary = RotaryTable::at_positions(
      at::arange(0, end, size, call.compute.options(at::kLong)),
      upload(is_long ? rope.long_frequencies : rope.frequencies, keys.device()), rope.amplitude);
  return rotate_reference(call.norm(key_norm_, means).normed.unsqueeze(1), rotary).squeeze(1);
}

CacheShape IndexedAttention::cache_shape() const {
  return {.token_elements = attention_.cache_shape().token_elements + config_.head_size};
}

// For sequences past the budget. A tile has a score for each place, or for each group of them.
void IndexedAttention::count_memory(const BlockParameters& parameters, MemoryLedger& ledger) const {
  const AttentionShape& shape = config_.attention.shape;
  const Cost projected = ledger.linear(parameters[projection_], {}, /*is_input_saved=*/true);
  const Cost queries = ledger.by_place(config_.heads * config_.head_size);
  const Cost floats = kPlace * kFloat * real(config_.heads * config_.head_size);
  const double scores = real(kSparseTileQueries * (config_.heads + 4)) / real(config_.budget.group_size);
  ledger.forward(projected + queries * 3 + floats * 2 + kPlace * kFloat * scores);

  const Cost selection = kPlace * sizeof(int32_t) * real(config_.budget.groups);
  const Cost output = ledger.by_place(shape.heads * shape.head_size);
  const Cost qkv = output + ledger.by_place(2 * shape.kv_heads * shape.head_size);
  const Cost tiles = ledger.by_place(kSparseTileQueries * 2 * (shape.heads / shape.kv_heads + 1));
  ledger.forward(selection + qkv * 3 + output * 3 + tiles);
  ledger.save(selection + qkv);
  attention_.count_memory(parameters, ledger);
  ledger.backward(qkv * 2 + output + tiles + kPlace * kFloat * real(2 * shape.kv_heads * shape.head_size));
}

}  // namespace peftrun
