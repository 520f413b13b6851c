#pragma once

#include "model/sublayer.hpp"

namespace peftrun {

// self_attn.g_proj, whose sigmoid is one factor for each of attention's heads.
class HeadGate {
 public:
  HeadGate(BlockParameters& parameters, int64_t hidden, int64_t heads)
      : heads_(heads),
        layer_(parameters.linears({"self_attn.g_proj"}, hidden, {heads}, Module::Part::kMixer)) {}

  // `x` is the mixer's input. attended and the result: [tokens, heads * head size].
  Tensor forward(const Tensor& attended, const Tensor& x, const BlockCall& call) const {
    return attended.unflatten(1, {heads_, -1}).mul(call.linear(layer_, x).sigmoid().unsqueeze(2)).flatten(1);
  }

  // `live` exists beside attention's output. Returns the account of the gated output.
  MemoryLedger::Attended count_memory(const BlockParameters& parameters, MemoryLedger& ledger,
                                      const MemoryLedger::Attended& attended, const Cost& live) const {
    const Cost gates = ledger.linear(parameters[layer_], live + attended.output, /*is_input_saved=*/false);
    ledger.save(gates + (attended.is_saved ? Cost() : attended.output));
    ledger.forward(live + attended.output * 2);
    ledger.backward(attended.output * 3);
    return {attended.output, false};
  }

 private:
  int64_t heads_;
  BlockParameters::Handle layer_;
};

}  // namespace peftrun
