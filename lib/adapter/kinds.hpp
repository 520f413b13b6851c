#pragma once

#include <memory>
#include <string_view>

#include "adapter/change.hpp"
#include "config/fwd.hpp"
#include "config/values/adapters.hpp"
#include "ops/adapters.hpp"

namespace peftrun {

// W' = diag(row_scale) (W + b a). Any chain of adapters on a matrix has this form. A part
// that is undefined does nothing.
struct RowUpdate {
  Tensor a;          // [rank, in]
  Tensor b;          // [rows, rank]
  Tensor row_scale;  // [rows]

  // Float32, and differentiable. A vector counts as one column.
  Tensor apply(const Tensor& weight) const;
  // This update and then `next`, as one.
  RowUpdate then(const RowUpdate& next) const;
};

// A trainable part of one linear layer's adapter. If it reads W, AdapterInput::weight must have the frozen
// adapters in it, and measure_base() must precede any pass.
class LinearTerm : public LinearAdapter {
 public:
  // weight: float32. It also sets those of a new adapter's values that start from W.
  virtual void measure_base(const Tensor& /*weight*/, bool /*is_new*/) {}
  virtual void parameters_changed() {}
};

// A type of adapter. Each is one file that defines such a value, and one entry of the list in kinds.cpp.
struct AdapterKind {
  AdapterType type;
  std::string_view name;       // In configs.
  std::string_view title;      // In prose.
  std::string_view peft_type;  // In adapter_config.json.
  Role marker;                 // The tensor that shows it in a change.
  bool has_rank;               // If so, it can be put on the embedding and lm_head; if not, on norms.
  std::string_view notice;     // Said when training starts.

  // The tensors of a new adapter that changes nothing yet.
  LazyChange (*start)(const Module&, const AdapterConfig&, uint64_t key);
  // For the rows `weight` of W, from row `first`. Differentiable.
  RowUpdate (*update)(const Change&, const Tensor& weight, int64_t first);
  // `bias`, and the result, may be undefined.
  Tensor (*bias)(const Change&, const Tensor& bias);
  std::unique_ptr<LinearTerm> (*term)(const Change&, double dropout, uint64_t dropout_key);
};

const AdapterKind& kind_of(AdapterType type);

// The kinds in a change, in the order in which they act.
std::vector<const AdapterKind*> kinds_in(const Change& change);

// These are float32 and differentiable. `weight` is some rows of W, from row `first`.
// A change's replaced weight and rows, before its kinds act.
Tensor replace_rows(const Change& change, const Tensor& weight, int64_t first);
// All that the change's kinds do to `weight`, [rows, in].
RowUpdate row_update(const Change& change, const Tensor& weight, int64_t first);
// Both, applied. `offset` is a norm's Module::weight_offset.
Tensor changed_rows(const Change& change, const Tensor& weight, int64_t first, float offset);
Tensor changed_bias(const Change& change, const Tensor& bias);

template <typename Value>
bool changes_bias(const ChangeOf<Value>& change, bool has_bias) {
  return change.has(Role::kBias) || change.has(Role::kBBias) || change.has(Role::kShift) ||
         (has_bias && change.has(Role::kScale));
}

}  // namespace peftrun
