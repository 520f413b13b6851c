#include "generate/next_logits.hpp"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>

#include <algorithm>

#include "ops/product.hpp"

namespace peftrun {
namespace {

// The tokens that some sequences' caches lack, end to end: whole sequences, or one token of each.
struct MicroBatch {
  bool is_whole = false;
  std::vector<KeyValueCache*> caches;
  std::vector<int64_t> ids;
  std::vector<int64_t> positions;
  std::vector<int32_t> boundaries{0};
  std::optional<TokenList> tokens;
  BatchContext context;
  Tensor hidden;
};

// The token that takes a sequence past longrope's short length changes the angles of all earlier ones.
bool changes_rope(const ModelSpec& spec, int64_t length) {
  return std::ranges::any_of(spec.ropes, [&](const Rope& rope) {
    return !rope.long_frequencies.empty() && length == rope.short_length + 1;
  });
}

std::vector<MicroBatch> pack_new_tokens(const SweepContext& context,
                                        std::span<const CachedSequence> sequences) {
  const ModelSpec& spec = context.model.spec;
  std::vector<MicroBatch> batches;
  for (const auto& [ids, cache] : sequences) {
    const int64_t length = std::ssize(ids);
    const bool is_whole = cache->tokens == 0 || changes_rope(spec, length);
    if (is_whole) *cache = {.blocks = std::vector<BlockCache>(spec.layers)};
    ensure(is_whole || cache->tokens + 1 == length, "a cached sequence grows by one token");
    if (batches.empty() || batches.back().is_whole != is_whole ||
        std::ssize(batches.back().ids) + length - cache->tokens > context.memory.micro_batch_tokens) {
      batches.push_back({.is_whole = is_whole});
    }
    MicroBatch& batch = batches.back();
    for (; cache->tokens < length; ++cache->tokens) {
      batch.ids.push_back(ids[cache->tokens]);
      batch.positions.push_back(cache->tokens);
    }
    batch.boundaries.push_back(static_cast<int32_t>(batch.ids.size()));
    batch.caches.push_back(cache);
  }
  return batches;
}

// Whole sequences take the same fused attention as in training.
Tensor attend_with_caches(const SweepContext& context, const MicroBatch& batch, int layer, const Tensor& qkv,
                          const RotaryTable& rotary) {
  const AttentionShape& shape = context.model.spec.attention;
  const AttentionRule& rule = context.model.spec.blocks[layer].attention;
  const Tensor heads = qkv.view({qkv.size(0), -1, shape.head_size});
  const int64_t first_turned = batch.is_whole ? shape.heads : 0;
  const Tensor turned = rotate_reference(heads.slice(1, first_turned, shape.heads + shape.kv_heads), rotary);
  const Tensor keys = turned.slice(1, -shape.kv_heads);
  const Tensor values = heads.slice(1, -shape.kv_heads);
  Tensors attended;
  for (size_t i = 0; i < batch.caches.size(); ++i) {
    const int64_t begin = batch.boundaries[i];
    const int64_t end = batch.boundaries[i + 1];
    BlockCache& cache = batch.caches[i]->blocks[layer];
    cache.append(keys.slice(0, begin, end), values.slice(0, begin, end), rule.window);
    if (!batch.is_whole) attended.push_back(cache.attend(turned[begin].narrow(0, 0, shape.heads), rule));
  }
  return batch.is_whole ? attention(qkv, shape, rule, batch.context.sequences, rotary, context.compute)
                        : at::cat(attended);
}

void embed(const SweepContext& context, std::vector<MicroBatch>& batches) {
  for (MicroBatch& batch : batches) {
    batch.tokens.emplace(batch.ids, context.compute.device);
    batch.hidden = at::empty({batch.tokens->size(), context.model.spec.hidden}, context.compute.options());
  }
  for (const VocabularySlice& slice : context.model.embedding) {
    const Lease lease = context.window.acquire(slice.unit);
    const Tensor table = lease.weights().weight(slice.weight).stored();
    for (const MicroBatch& batch : batches) batch.tokens->copy_rows(table, slice.first_token, batch.hidden);
  }
}

Tensor last_logits(const SweepContext& context, const std::vector<MicroBatch>& batches) {
  const ModelSpec& spec = context.model.spec;
  Tensors last_rows{at::empty({0, spec.hidden}, context.compute.options())};
  for (const MicroBatch& batch : batches) {
    for (const int32_t end : std::span(batch.boundaries).subspan(1))
      last_rows.push_back(batch.hidden.narrow(0, end - 1, 1));
  }
  const Tensor hidden = at::cat(last_rows);
  const Tensor logits = at::empty({hidden.size(0), spec.vocabulary}, context.compute.options(at::kFloat));
  for (const VocabularySlice& slice : context.model.head) {
    const Lease lease = context.window.acquire(slice.unit);
    if (batches.empty()) continue;
    const Tensor columns = lease.weights().weight(slice.weight).dense(context.compute).t();
    logits.narrow(1, slice.first_token, slice.tokens)
        .copy_(context.compute.reference ? hidden.mm(columns) : product(hidden, columns));
  }
  if (spec.logit_cap > 0) logits.div_(spec.logit_cap).tanh_().mul_(spec.logit_cap);
  return logits.cpu();
}

}  // namespace

Tensor next_logits(const SweepContext& context, std::span<const CachedSequence> sequences) {
  const at::NoGradGuard no_grad;
  const Decoder& decoder = context.policy.decoder;
  std::vector<MicroBatch> batches = pack_new_tokens(context, sequences);
  for (MicroBatch& batch : batches) {
    batch.context = decoder.context(batch.boundaries, batch.positions, /*token_keys=*/{});
    batch.context.cached_attention = [&](int layer, const Tensor& qkv, const RotaryTable& rotary) {
      return attend_with_caches(context, batch, layer, qkv, rotary);
    };
  }
  context.window.plan(forward_route(context.model));
  embed(context, batches);
  for (int layer = 0; layer < context.model.spec.layers; ++layer) {
    const Lease lease = context.window.acquire(layer);
    for (MicroBatch& batch : batches)
      batch.hidden = decoder.block_forward(layer, batch.hidden, batch.context, lease.weights());
  }
  return last_logits(context, batches);
}

}  // namespace peftrun
