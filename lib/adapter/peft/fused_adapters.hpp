#pragma once

#include <string>
#include <vector>

#include "adapter/peft/stored_adapter.hpp"

// Adapters on experts in the form of PEFT's target_parameters, where gate and up are one projection.
namespace peftrun {

// Makes each expert's up projection use its gate's A. The two must have one rank.
void share_gate_and_up(AdapterSpec& adapter);

// For a model whose experts have one gate_up_proj, undoes split_fused_experts()'s halving of it.
void join_stored_gate_and_up(StoredAdapter& adapter);

// One gate_up_proj for each expert. Its rank is the sum of the two, unless they have the same A. The adapter
// must not be rsLoRA.
AdapterSpec with_gate_and_up_joined(AdapterSpec adapter, const ModelSpec& model);

// Replaces the experts' pairs, which must be joined and of one rank, by PEFT's stacked ones. An expert that
// has none gets zeros. Returns the target_parameters, which name the routers too.
std::vector<std::string> stack_experts(AdapterSpec& adapter, const ModelSpec& model);

}  // namespace peftrun
