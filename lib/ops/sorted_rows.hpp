#pragma once

#include <vector>

#include "device/compute.hpp"

namespace peftrun {

// A router's choices in the order of their experts, and within one expert of their tokens. A row is one token
// at one of its experts.
struct SortedRows {
  Tensor token_of_row;          // [rows]
  Tensor row_of_choice;         // [tokens, k]; -1 for an expert that is left out.
  Tensor expert_of_row;         // [rows]
  Tensor offsets;               // int32 [experts + 1]
  std::vector<int64_t> counts;  // Of each expert's rows; only from on_host().

  // choices: [tokens, k]. It does not wait for the device.
  static SortedRows on_device(const Tensor& choices, int64_t experts);
  // For so many experts from `first` on, which are numbered anew from 0. The result is on `device`.
  static SortedRows on_host(const Tensor& choices, int64_t first, int64_t experts, at::Device device);

  // Each token's sum of its rows. `weights` are float32 [tokens, k], or undefined. It records no graph.
  Tensor sum_by_token(const Tensor& rows, const Tensor& weights = {}) const;
};

}  // namespace peftrun
