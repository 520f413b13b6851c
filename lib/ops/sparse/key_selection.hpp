#pragma once

#include <vector>

#include "device/compute.hpp"

namespace peftrun {

// Sparse attention sees a sequence's keys in groups. A query sees at most so many whole groups, and the keys
// after the last whole one.
struct KeyBudget {
  int64_t group_size = 0;
  int64_t groups = 0;

  // The queries before this position see all keys.
  int64_t dense_length() const { return (groups + 1) * group_size - 1; }
};

// What the queries of a micro-batch see.
struct KeySelection {
  KeyBudget budget;
  // By sequence: int32 [its queries from dense_length() on, budget.groups], or undefined if it has none.
  std::vector<Tensor> groups;
};

constexpr int64_t kSparseTileQueries = 256;

// Chooses for each query the whole groups with the highest sums over its heads of relu(q k). Among those that
// score 0 the earlier win. queries: [count, heads, size], from `first_position` on, which is past the budget;
// keys: [the sequence's whole groups, size]. Returns an entry of KeySelection::groups, and records no graph.
Tensor select_key_groups(const Tensor& queries, const Tensor& keys, int64_t first_position,
                         const KeyBudget& budget, const Compute& compute);

}  // namespace peftrun
