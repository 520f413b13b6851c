#pragma once

#include "model/cost/memory_ledger.hpp"
#include "ops/recurrent/delta_rule.hpp"

// What gated_delta_rule() costs the mixers that call it.
namespace peftrun {

// For a token. Forward and back, a head's chunk has ten matmuls with its state, and fifteen over half of its
// pairs of tokens.
constexpr int64_t delta_rule_flops(const DeltaShape& shape) {
  return shape.value_heads *
         (20 * shape.state_size() + kernels::kDeltaChunk * (8 * shape.key_size + 7 * shape.value_size));
}

struct DeltaRuleCall {
  DeltaShape shape;
  bool is_by_channel = false;
  Cost gates;  // The decay and beta, with all that is kept to lead to them.
};

// Its output is left for the next op to count. `ahead` exists beside it on the way forward, and `back` on the
// way back.
inline void count_delta_rule(MemoryLedger& ledger, const DeltaRuleCall& call, const Cost& ahead,
                             const Cost& back) {
  const DeltaShape& shape = call.shape;
  const Cost qkv = ledger.by_place(shape.qkv_width());
  const Cost output = ledger.by_place(shape.value_width());
  const int64_t state_size = shape.value_heads * shape.state_size();
  // The reference keeps two states for each token, which TokenCosts doubles to.
  const Cost states = ledger.uses_references()
                          ? ledger.by_place(state_size)
                          : kPlace * (kFloat * real(state_size) / real(kernels::kDeltaChunk));
  const int64_t by_channel = call.is_by_channel ? kernels::channel_scratch(shape) : 0;
  const auto scratch = [&](int64_t floats) {
    return kPlace * (ledger.on_cpu() ? 0 : kFloat * real(floats + by_channel));
  };

  ledger.forward(ahead + call.gates + qkv + states + output + scratch(shape.scratch()));
  ledger.save(call.gates + qkv + states);
  ledger.backward(back + output + qkv + scratch(shape.backward_scratch()));
}

}  // namespace peftrun
