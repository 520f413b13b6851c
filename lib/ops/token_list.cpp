#include "ops/token_list.hpp"

#include <ATen/TensorOperators.h>

#include <algorithm>
#include <numeric>

namespace peftrun {

TokenList::TokenList(const std::vector<int64_t>& ids, at::Device device)
    : sorted_(ids), ids_(upload(ids, device)) {
  std::vector<int64_t> order(ids.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int64_t place) { return ids[place]; });
  std::ranges::sort(sorted_);
  order_ = upload(order, device);
  sorted_ids_ = upload(sorted_, device);
}

bool TokenList::has_any(int64_t first_token, int64_t tokens) const {
  const auto found = std::ranges::lower_bound(sorted_, first_token);
  return found != sorted_.end() && *found < first_token + tokens;
}

void TokenList::copy_rows(const Tensor& slice, int64_t first_token, const Tensor& rows) const {
  const auto begin = std::ranges::lower_bound(sorted_, first_token) - sorted_.begin();
  const auto end = std::ranges::lower_bound(sorted_, first_token + slice.size(0)) - sorted_.begin();
  if (begin == end) return;
  rows.index_copy_(
      0, order_.slice(0, begin, end),
      slice.index_select(0, sorted_ids_.slice(0, begin, end) - first_token).to(rows.scalar_type()));
}

}  // namespace peftrun
