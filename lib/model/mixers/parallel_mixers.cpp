#include "model/mixers/parallel_mixers.hpp"

#include <ATen/TensorOperators.h>

namespace peftrun {

Tensor ParallelMixers::forward(const Tensor& x, const BlockCall& call) const {
  Tensor sum;
  for (const auto& [mixer, input_scale, output_scale] : branches_) {
    const Tensor mixed = mixer->forward(input_scale == 1 ? x : x * input_scale, call);
    sum = sum.defined() ? sum.add(mixed, output_scale) : mixed * output_scale;
  }
  return sum;
}

CacheShape ParallelMixers::cache_shape() const {
  CacheShape all;
  for (const Branch& branch : branches_) {
    const CacheShape own = branch.mixer->cache_shape();
    all = {all.token_elements + own.token_elements, all.window + own.window,
           all.state_elements + own.state_elements};
  }
  return all;
}

Flops ParallelMixers::flops() const {
  Flops all;
  for (const Branch& branch : branches_) {
    const Flops own = branch.mixer->flops();
    all = {all.per_token + own.per_token, all.per_token_pair + own.per_token_pair};
  }
  return all;
}

// The sum so far, a scaled input, and on the way back their gradients, exist beside any branch.
void ParallelMixers::count_memory(const BlockParameters& parameters, MemoryLedger& ledger) const {
  ledger.hold(ledger.matrix(hidden_) * 2);
  ledger.save(ledger.matrix(hidden_));
  for (const Branch& branch : branches_) branch.mixer->count_memory(parameters, ledger);
}

}  // namespace peftrun
