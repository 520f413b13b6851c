#pragma once

#include <cmath>
#include <map>
#include <string>
#include <vector>

#include "formats/lazy_tensor.hpp"
#include "model/model_spec.hpp"

namespace peftrun {

// What a tensor of an adapter is for. Those that replace something act first.
enum class Role {
  kBase,   // The frozen weight under the adapter, where that is not the checkpoint's: a resized embedding.
  kSaved,  // The weight, trained in full.
  kBias,   // The bias, likewise.
  kRows,   // [row_ids, hidden]: some tokens' rows of the embedding or lm_head.
  kA,      // [rank, in]
  kB,      // [out, rank]
  kBBias,  // [out]: added to the output, times the scale.
  kMagnitude,  // [out]
  kScale,      // [out]
  kShift,      // [out]
};

// What one adapter does to one module.
template <typename Value>
struct ChangeOf {
  std::map<Role, Value> tensors;
  double alpha = 0;
  bool rslora = false;
  std::vector<int64_t> row_ids;  // Ascending.
  std::string a_owner;           // If set, the path of the module whose A this one shares.

  bool has(Role role) const { return tensors.contains(role); }
  const Value& at(Role role) const { return tensors.at(role); }
  bool has_only(Role role) const { return tensors.size() == 1 && has(role); }
};

using Change = ChangeOf<Tensor>;  // Float32.
using LazyChange = ChangeOf<LazyTensor>;
using LazyChanges = std::map<std::string, LazyChange>;  // By module path.

Change load(const LazyChange& change);
LazyChange lazy(const Change& change);

// The s of W + s B A.
inline double lora_scale(double alpha, bool rslora, int64_t rank) {
  return alpha / (rslora ? std::sqrt(static_cast<double>(rank)) : static_cast<double>(rank));
}
inline double lora_scale(const Change& change) {
  return lora_scale(change.alpha, change.rslora, change.at(Role::kA).size(0));
}

// `rank` counts only for A and B, and `rows` for kRows.
std::vector<int64_t> shape_of(Role role, const Module& module, int64_t rank, int64_t rows);

// Whether a file holds the tensor's transpose, as for GPT-2's whole linear weights.
bool is_stored_transposed(Role role, const Module& module, const ModelSpec& model);

}  // namespace peftrun
