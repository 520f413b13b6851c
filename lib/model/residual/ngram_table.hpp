#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "model/module.hpp"

namespace peftrun {

// A frozen embedding of hashed n-grams. Each head hashes the last 2, 3 or more tokens into rows of its own.
struct NgramTable {
  std::string path;                  // "model.layers.1.ple.ple_embedding"
  int64_t width = 0;                 // Of a row.
  int64_t rows = 0;                  // With padding.
  int64_t shards = 0;                // At most so many tensors hold them, all but the last of one size.
  int64_t longest = 0;               // The largest n.
  int64_t eos = 0;                   // It ends the n-grams' reach, and stands in for the tokens beyond that.
  std::vector<int64_t> head_rows;    // Primes. The heads of bigrams come first, and each n has as many.
  std::vector<int64_t> multipliers;  // For the newest token, and then each before. The checkpoint has them.

  std::vector<int64_t> head_offsets() const;
  Modules shard_modules(int64_t layer) const;
};

// Appends the rows that the token at `position` takes: one for each head of each table, counted through the
// tables in turn. `id_before(k)` is the token k places before it, from 0 to `position`.
void append_ngram_rows(const std::vector<NgramTable>& tables, int64_t position,
                       const std::function<int64_t(int64_t)>& id_before, std::vector<int64_t>& rows);

}  // namespace peftrun
