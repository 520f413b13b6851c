#pragma once

#include <vector>

#include "model/model_spec.hpp"

namespace peftrun {

// Where the blocks' keys and values lie in a sequence's pages. Blocks with the same window form a pool, and
// share each page of it, so a micro-batch needs one table of addresses for a pool.
class CacheLayout {
 public:
  CacheLayout(const ModelSpec& spec, const Compute& compute);

  // What the cache of a sequence of this length takes.
  int64_t bytes(int64_t tokens) const;

  // Gives each cache the pages that its tokens need, and returns where they are, by layer.
  std::vector<BlockPages> reserve(const std::vector<SequenceCache*>& caches) const;

  // A cache that goes on from `cache`, to at most `most_tokens`. The two share the pages that neither will
  // write.
  SequenceCache fork(const SequenceCache& cache, int64_t most_tokens) const;

 private:
  struct Pool {
    int64_t window = 0;
    int64_t page_elements = 0;

    int64_t pages(int64_t tokens) const;
  };
  struct Place {
    size_t layer = 0;
    size_t pool = 0;
    int64_t offset = 0;
  };

  Compute compute_;
  size_t layers_;
  std::vector<Pool> pools_;
  std::vector<Place> places_;
  int64_t state_elements_ = 0;
};

}  // namespace peftrun
