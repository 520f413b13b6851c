#include "ops/attention/cached_attention.hpp"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/stack.h>

#include <algorithm>

#include "core/error.hpp"
#include "kernels/api/cached_attention.hpp"

namespace peftrun {
namespace {

using kernels::kPageTokens;

int64_t cached_planes(const QkvColumns& tokens) { return tokens.has_only_keys() ? 1 : 2; }

// The cached tokens of a sequence from `first` to its last, as views [kv_heads, planes, tokens, head_size].
std::vector<Tensor> cached_runs(const BlockPages& cache, const AttentionShape& shape, int64_t planes,
                                size_t sequence, int64_t first) {
  const std::vector<Tensor>& pages = *cache.table->pages[sequence];
  std::vector<Tensor> runs;
  for (const int64_t end = cache.table->lengths[sequence]; first < end; first += runs.back().size(2)) {
    const int64_t slot = first % kPageTokens;
    runs.push_back(pages[first / kPageTokens % std::ssize(pages)]
                       .narrow(0, cache.offset, shape.kv_heads * planes * kPageTokens * shape.head_size)
                       .view({shape.kv_heads, planes, kPageTokens, shape.head_size})
                       .slice(2, slot, slot + end - first));
  }
  return runs;
}

// Stores whole sequences, or with null `sequences` the last token of each.
void store_reference(const QkvColumns& tokens, const AttentionShape& shape, const RotaryTable& rotary,
                     const BlockPages& cache, const Sequences* sequences) {
  const auto by_head = [&](const Tensor& x) { return x.unflatten(1, {shape.kv_heads, shape.head_size}); };
  std::vector<Tensor> planes{rotate_reference(by_head(tokens.keys), rotary)};
  if (!tokens.has_only_keys()) planes.push_back(by_head(tokens.values));
  const Tensor pairs = at::stack(planes, 2).permute({1, 2, 0, 3});
  const PageTable& table = *cache.table;
  for (int64_t i = 0; i < std::ssize(table.pages); ++i) {
    const int64_t count =
        sequences != nullptr ? std::min(table.lengths[i], std::ssize(*table.pages[i]) * kPageTokens) : 1;
    int64_t row = (sequences != nullptr ? sequences->boundaries[i + 1] : i + 1) - count;
    for (const Tensor& run : cached_runs(cache, shape, cached_planes(tokens), i, table.lengths[i] - count)) {
      run.copy_(pairs.narrow(2, row, run.size(2)));
      row += run.size(2);
    }
  }
}

// A sequence at a time. One query sees all the keys that are read, so there is no mask.
Tensor attend_cached_reference(const QkvColumns& tokens, const AttentionShape& shape,
                               const AttentionRule& rule, const RotaryTable& rotary,
                               const BlockPages& cache) {
  const Tensor& queries = tokens.queries;
  const Tensor grouped = rotate_reference(queries.unflatten(1, {shape.heads, shape.head_size}), rotary)
                             .to(at::kFloat)
                             .unflatten(1, {shape.kv_heads, -1});
  std::vector<Tensor> outputs;
  for (int64_t i = 0; i < grouped.size(0); ++i) {
    int64_t first = rule.window > 0 ? std::max<int64_t>(0, cache.table->lengths[i] - rule.window) : 0;
    if (rule.is_chunked) first = (cache.table->lengths[i] - 1) / rule.window * rule.window;
    const Tensor pairs =
        at::cat(cached_runs(cache, shape, cached_planes(tokens), i, first), 2).to(at::kFloat);
    const Tensor scores =
        grouped[i].bmm(pairs.select(1, 0).mT()).mul_(rule.scale);  // [kv_heads, group, keys]
    if (rule.cap > 0) scores.div_(rule.cap).tanh_().mul_(rule.cap);
    // A sink is one more score, whose value is zero.
    const Tensor all =
        rule.sinks.defined() ? at::cat({scores, rule.sinks.view({shape.kv_heads, -1, 1})}, 2) : scores;
    outputs.push_back(all.softmax(2).narrow(2, 0, scores.size(2)).bmm(pairs.select(1, -1)).view({1, -1}));
  }
  return at::cat(outputs).to(queries.scalar_type());
}

kernels::KeyValuePages kernel_pages(const BlockPages& cache, const AttentionShape& shape,
                                    const QkvColumns& tokens) {
  const Tensor& addresses = cache.table->addresses;
  return {.table = static_cast<void* const*>(addresses.data_ptr()),
          .pages = addresses.size(1),
          .offset = cache.offset,
          .sequences = addresses.size(0),
          .kv_heads = shape.kv_heads,
          .head_size = shape.head_size,
          .keys_are_values = tokens.has_only_keys()};
}

kernels::Heads kernel_heads(const Tensor& x) {
  if (!x.defined()) return {};
  ensure(x.stride(1) == 1 || x.size(1) == 1, "a token's heads are contiguous");
  return {x.data_ptr(), x.stride(0)};
}

kernels::NewTokens kernel_tokens(const QkvColumns& tokens, const RotaryTable& rotary) {
  return {kernel_heads(tokens.keys), kernel_heads(tokens.values),
          static_cast<const float*>(data_or_null(rotary.cos)),
          static_cast<const float*>(data_or_null(rotary.sin)), rotary.cos.defined() ? rotary.cos.size(1) : 0};
}

}  // namespace

void PageTable::upload_addresses(at::Device device) {
  size_t width = 0;
  for (const std::vector<Tensor>* ring : pages) width = std::max(width, ring->size());
  std::vector<int64_t> table;
  for (const std::vector<Tensor>* ring : pages) {
    for (const Tensor& page : *ring) table.push_back(reinterpret_cast<intptr_t>(page.data_ptr()));
    table.resize(table.size() + width - ring->size());
  }
  addresses = upload(table, device).view({std::ssize(pages), -1});
}

void fill_caches(const QkvColumns& tokens, const AttentionShape& shape, const Sequences& sequences,
                 const RotaryTable& rotary, const BlockPages& cache, const Compute& compute) {
  if (!compute.fuses()) return store_reference(tokens, shape, rotary, cache, &sequences);
  kernels_for(tokens.keys)
      .run(kernels::FillCaches{kernel_type(tokens.keys), kernel_pages(cache, shape, tokens),
                               kernel_tokens(tokens, rotary),
                               sequences.device_boundaries.const_data_ptr<int32_t>()});
}

Tensor attend_cached(const QkvColumns& tokens, const AttentionShape& shape, const AttentionRule& rule,
                     const Tensor& positions, const RotaryTable& rotary, const BlockPages& cache,
                     const Compute& compute) {
  if (!compute.fuses()) {
    if (tokens.keys.defined()) store_reference(tokens, shape, rotary, cache, nullptr);
    return attend_cached_reference(tokens, shape, rule, rotary, cache);
  }
  Tensor output = at::empty(tokens.queries.sizes(), tokens.queries.options());
  const int64_t longest = std::ranges::max(cache.table->lengths);
  kernels::AttendCached call{.type = kernel_type(output),
                             .cache = kernel_pages(cache, shape, tokens),
                             .tokens = kernel_tokens(tokens, rotary),
                             .positions = positions.const_data_ptr<int64_t>(),
                             .longest = longest,
                             .queries = kernel_heads(tokens.queries),
                             .group = shape.heads / shape.kv_heads,
                             .scale = static_cast<float>(rule.scale),
                             .cap = rule.cap,
                             .window = rule.window > 0 ? std::min(rule.window, longest) : longest,
                             .sinks = static_cast<const float*>(data_or_null(rule.sinks)),
                             .output = output.data_ptr()};
  const Tensor scratch = output.is_cpu() ? Tensor() : output.new_empty({call.scratch_floats()}, at::kFloat);
  call.scratch = static_cast<float*>(data_or_null(scratch));
  call.is_chunked = rule.is_chunked;
  kernels_for(output).run(call);
  return output;
}

}  // namespace peftrun
