#pragma once

#include <vector>

#include "adapter/adapter_spec.hpp"
#include "comm/collectives.hpp"

// Every rank sees every block whole, so they divide its SVDs among them and add up the results.
namespace peftrun {

// A block's adapted linear layers, grouped by the input that they share.
std::vector<Modules> targets_by_input(const AdapterSpec& adapter, const Block& block);

// Whether each is this rank's. The costliest goes first, to the rank that has the least so far.
std::vector<bool> assign_svds(const std::vector<Modules>& svds, const Collectives& group);

// Sums float32 tensors over the ranks, in place, with one collective.
void all_reduce_together(const std::vector<Tensor>& tensors, Collectives& group);

}  // namespace peftrun
