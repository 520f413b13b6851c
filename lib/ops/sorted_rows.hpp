#pragma once

#include <vector>

#include "device/compute.hpp"

namespace peftrun {

// A router's choices in the order of their experts, and within one expert of their tokens. A row is one token
// at one of its experts.
struct SortedRows {
  Tensor token_of_row;          // [rows]
  Tensor row_of_choice;         // [tokens, k]
  Tensor expert_of_row;         // [rows]: these two are from on_device(),
  Tensor offsets;               // int32 [experts + 1],
  std::vector<int64_t> counts;  // and this from on_host(): of each expert's rows.

  // choices: [tokens, k]. Only the second waits for the device.
  static SortedRows on_device(const Tensor& choices, int64_t experts);
  static SortedRows on_host(const Tensor& choices, int64_t experts);

  // Each token's sum of its rows. `weights` are float32 [tokens, k], or undefined. It records no graph.
  Tensor sum_by_token(const Tensor& rows, const Tensor& weights = {}) const;
};

}  // namespace peftrun
