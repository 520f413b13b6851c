#include "engine/decoding/cache_layout.hpp"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <memory>
#include <utility>

#include "core/units.hpp"
#include "kernels/api/cached_attention.hpp"

namespace peftrun {

int64_t CacheLayout::Pool::pages(int64_t tokens) const {
  return ceil_div(window > 0 ? std::min(tokens, window) : tokens, kernels::kPageTokens);
}

CacheLayout::CacheLayout(const ModelSpec& spec, const Compute& compute)
    : compute_(compute), layers_(spec.blocks.size()) {
  for (size_t layer = 0; layer < layers_; ++layer) {
    const CacheShape shape = spec.blocks[layer]->cache_shape();
    state_elements_ += shape.state_elements;
    if (shape.token_elements == 0) continue;
    const auto pool =
        static_cast<size_t>(std::ranges::find(pools_, shape.window, &Pool::window) - pools_.begin());
    if (pool == pools_.size()) pools_.push_back({shape.window});
    places_.push_back({layer, pool, pools_[pool].page_elements});
    pools_[pool].page_elements += shape.token_elements * kernels::kPageTokens;
  }
}

int64_t CacheLayout::bytes(int64_t tokens) const {
  int64_t elements = state_elements_;
  for (const Pool& pool : pools_) elements += pool.pages(tokens) * pool.page_elements;
  return elements * static_cast<int64_t>(c10::elementSize(compute_.dtype));
}

std::vector<BlockPages> CacheLayout::reserve(const std::vector<SequenceCache*>& caches) const {
  for (SequenceCache* cache : caches) cache->pages.resize(pools_.size());
  std::vector<std::shared_ptr<PageTable>> tables;
  for (size_t pool = 0; pool < pools_.size(); ++pool) {
    PageTable& table = *tables.emplace_back(std::make_shared<PageTable>());
    for (SequenceCache* cache : caches) {
      std::vector<Tensor>& pages = cache->pages[pool];
      while (std::ssize(pages) < pools_[pool].pages(cache->tokens))
        pages.push_back(at::empty({pools_[pool].page_elements}, compute_.options()));
      table.pages.push_back(&pages);
      table.lengths.push_back(cache->tokens);
    }
    table.upload_addresses(compute_.device);
  }
  std::vector<BlockPages> blocks(layers_);
  for (const Place& place : places_) blocks[place.layer] = {tables[place.pool], place.offset};
  return blocks;
}

SequenceCache CacheLayout::fork(const SequenceCache& cache, int64_t most_tokens) const {
  SequenceCache forked = cache;
  for (size_t pool = 0; pool < pools_.size(); ++pool) {
    const bool wraps = pools_[pool].pages(most_tokens) * kernels::kPageTokens < most_tokens;
    std::vector<Tensor>& pages = forked.pages[pool];
    for (int64_t i = wraps ? 0 : cache.tokens / kernels::kPageTokens; i < std::ssize(pages); ++i)
      pages[i] = pages[i].clone();
  }
  for (auto& [key, state] : forked.recurrent) state = {state.stacked.narrow(0, state.row, 1).clone()};
  return forked;
}

}  // namespace peftrun
