#pragma once

#include <vector>

#include "device/compute.hpp"

namespace peftrun {

// Token ids, ordered on the host so that those in a slice of the vocabulary are found without asking the
// device.
class TokenList {
 public:
  TokenList(const std::vector<int64_t>& ids, at::Device device);

  int64_t size() const { return std::ssize(sorted_); }
  const Tensor& ids() const { return ids_; }
  bool has_any(int64_t first_token, int64_t tokens) const;

  // For each token that the slice holds, copies its row to the token's place in `rows`, [size(), hidden].
  void copy_rows(const Tensor& slice, int64_t first_token, const Tensor& rows) const;

 private:
  std::vector<int64_t> sorted_;
  Tensor ids_;
  Tensor order_;
  Tensor sorted_ids_;  // ids_[order_]
};

}  // namespace peftrun
