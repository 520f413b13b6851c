#include "engine/decoding/next_logits.hpp"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>

#include <algorithm>

#include "engine/decoding/cache_layout.hpp"
#include "ops/linear/block_matmul.hpp"
#include "ops/matmul.hpp"

namespace peftrun {
namespace {

// The tokens that some sequences' caches lack, end to end: whole sequences, or one token of each.
struct NewTokens {
  bool is_prefill = false;
  std::vector<SequenceCache*> caches;
  std::vector<int64_t> ids;
  std::vector<int64_t> positions;
  std::vector<int64_t> ngrams;
  std::vector<int32_t> boundaries{0};
};

// Keeps every logit, which is affordable for one position of each sequence.
class AllLogits final : public HeadConsumer {
 public:
  AllLogits(int64_t positions, const ModelSpec& spec, const Compute& compute)
      : compute_(compute), logits_(at::empty({positions, spec.vocabulary}, compute.options())) {}

  void add_input(Tensor hidden) override {
    hidden_ = hidden_.defined() ? at::cat({hidden_, hidden}) : hidden;
  }
  void add_slice(const Tensor& weight, int64_t first_token) override {
    logits_.narrow(1, first_token, weight.size(0))
        .copy_(compute_.reference ? hidden_.mm(weight.t()) : gemm(hidden_, weight.t()));
  }
  bool add_stored_slice(const PackedWeight& weight, int64_t first_token) override {
    if (!compute_.fuses()) return false;
    const BlockMatrix matrix = BlockMatrix::of(weight.matrix());
    BlockMatmul{.base = {{hidden_}, &matrix}}.run_into(logits_.narrow(1, first_token, matrix.rows));
    return true;
  }

  Tensor take() && { return std::move(logits_); }

 private:
  Compute compute_;
  Tensor hidden_;
  Tensor logits_;
};

std::vector<NewTokens> pack_new_tokens(const PassContext& context,
                                       std::span<const CachedSequence> sequences) {
  const ModelSpec& spec = context.model.spec;
  std::vector<NewTokens> batches;
  for (const auto& [ids, cache] : sequences) {
    const int64_t length = std::ssize(ids);
    const bool is_prefill = cache->tokens == 0 || changes_rope(spec, length);
    if (is_prefill) *cache = {};
    ensure(is_prefill || cache->tokens + 1 == length, "a cached sequence grows by one token");
    if (batches.empty() || batches.back().is_prefill != is_prefill ||
        std::ssize(batches.back().ids) + length - cache->tokens > context.memory.micro_batch_tokens) {
      batches.push_back({.is_prefill = is_prefill});
    }
    NewTokens& batch = batches.back();
    for (; cache->tokens < length; ++cache->tokens) {
      batch.ids.push_back(ids[cache->tokens]);
      batch.positions.push_back(cache->tokens);
      const int32_t* const newest = &ids[cache->tokens];
      append_ngram_rows(
          spec.ngram_tables, cache->tokens, [&](int64_t back) { return *(newest - back); }, batch.ngrams);
    }
    batch.boundaries.push_back(static_cast<int32_t>(batch.ids.size()));
    batch.caches.push_back(cache);
  }
  return batches;
}

}  // namespace

bool changes_rope(const ModelSpec& spec, int64_t length) {
  return std::ranges::any_of(spec.ropes, [&](const Rope& rope) {
    return !rope.long_frequencies.empty() && length == rope.short_length + 1;
  });
}

Tensor next_logits(const PassContext& context, PeftModel& model, std::span<const CachedSequence> sequences) {
  // Even with gradients off, autograd's bookkeeping is a good part of a small op's time.
  const at::AutoDispatchBelowADInplaceOrView no_autograd;
  const at::Device device = context.compute.device;
  AllLogits head(std::ssize(sequences), context.model.spec, context.compute);
  const CacheLayout layout(context.model.spec, context.compute);
  Lane lane{.model = &model, .head = &head};
  for (NewTokens& batch : pack_new_tokens(context, sequences)) {
    std::vector<int64_t> last_positions(batch.caches.size());
    for (size_t i = 0; i < last_positions.size(); ++i) last_positions[i] = batch.boundaries[i + 1] - 1;
    lane.batches.push_back({TokenList(batch.ids, device),
                            model.decoder.context(batch.boundaries, batch.positions),
                            upload(last_positions, device)});
    if (!batch.ngrams.empty()) lane.batches.back().ngrams.emplace(batch.ngrams, device);
    lane.batches.back().context.pages = layout.reserve(batch.caches);
    lane.batches.back().context.caches = std::move(batch.caches);
    lane.batches.back().context.is_decoding = !batch.is_prefill;
  }
  Pass(context, {std::move(lane)}).forward();
  return std::move(head).take();
}

}  // namespace peftrun
