#include "ops/sorted_rows.hpp"

#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/searchsorted.h>

#include <numeric>
#include <span>
#include <utility>

#include "kernels/api/mix_rows.hpp"

namespace peftrun {

SortedRows SortedRows::on_device(const Tensor& choices, int64_t experts) {
  // A radix sort takes a pass for each byte.
  const at::ScalarType narrow = std::in_range<uint8_t>(experts) ? at::kByte : at::kInt;
  const auto [expert_of_row, choice_of_row] =
      choices.flatten().to(narrow).sort(/*stable=*/true, 0, /*descending=*/false);
  return {.token_of_row = choice_of_row.div(choices.size(1), "trunc"),
          .row_of_choice = at::empty_like(choice_of_row)
                               .scatter_(0, choice_of_row, at::arange(choices.numel(), choices.options()))
                               .view(choices.sizes()),
          .expert_of_row = expert_of_row,
          .offsets = at::searchsorted(expert_of_row, at::arange(experts + 1, expert_of_row.options()),
                                      /*out_int32=*/true)};
}

SortedRows SortedRows::on_host(const Tensor& choices, int64_t first, int64_t experts, at::Device device) {
  const Tensor downloaded = choices.contiguous().cpu();
  const std::span<const int64_t> chosen(downloaded.data_ptr<int64_t>(), downloaded.numel());
  const auto is_included = [&](int64_t expert) { return expert >= first && expert < first + experts; };
  std::vector<int64_t> counts(experts);
  for (const int64_t expert : chosen) {
    if (is_included(expert)) ++counts[expert - first];
  }
  std::vector<int32_t> offsets(experts + 1);
  std::inclusive_scan(counts.begin(), counts.end(), offsets.begin() + 1);
  std::vector<int32_t> next = offsets;
  std::vector<int64_t> tokens(offsets.back());
  std::vector<int32_t> owners(offsets.back());
  std::vector<int64_t> rows(chosen.size(), -1);
  for (int64_t i = 0; i < std::ssize(chosen); ++i) {
    if (!is_included(chosen[i])) continue;
    rows[i] = next[chosen[i] - first]++;
    tokens[rows[i]] = i / choices.size(1);
    owners[rows[i]] = static_cast<int32_t>(chosen[i] - first);
  }
  return {.token_of_row = upload(tokens, device),
          .row_of_choice = upload(rows, device).view(choices.sizes()),
          .expert_of_row = upload(owners, device),
          .offsets = upload(offsets, device),
          .counts = counts};
}

Tensor SortedRows::sum_by_token(const Tensor& rows, const Tensor& weights) const {
  Tensor y = at::empty({row_of_choice.size(0), rows.size(1)}, rows.options());
  kernels_for(y).run(kernels::MixRows{.type = kernel_type(y),
                                      .x = rows.data_ptr(),
                                      .places = row_of_choice.data_ptr<int64_t>(),
                                      .weights = static_cast<const float*>(data_or_null(weights)),
                                      .rows = row_of_choice.size(0),
                                      .top_k = row_of_choice.size(1),
                                      .width = rows.size(1),
                                      .y = y.data_ptr()});
  return y;
}

}  // namespace peftrun
