#pragma once

#include "adapter/frozen_model.hpp"
#include "adapter/peft/stored_adapter.hpp"

namespace peftrun {

// Adapters on experts come in three layouts: a pair for each expert's layer, which peftrun uses,
// and two orders of PEFT's fused pairs. docs/adapters.md has them.

// Replaces fused pairs by one for each expert's layer, under the paths of common_spelling().
void split_fused_experts(StoredAdapter& adapter);

// Gives the experts and routers this model's spelling.
void respell_experts(StoredAdapter& adapter, const Modules& modules);

// The same adapter in the form that PEFT can fuse as it loads: one rank and alpha for all experts and
// routers, and no dropout. It must not be rsLoRA.
AdapterSpec fusable(AdapterSpec adapter);

// The path under which PEFT looks for a module that is trained in full. It renames only LoRA's tensors as it
// loads them, so Mixtral's router needs the name that it has in transformers' memory.
std::string peft_spelling(const std::string& saved_path);

// Whether it is written as PEFT's target_parameters. Mixtral's and Qwen3-MoE's are so only if they were asked
// to be.
bool needs_fused_experts(const AdapterSpec& adapter, const ModelSpec& model);

constexpr const char* kSomeExperts = "updates to only some of the experts";

// What keeps PEFT from loading the adapter's experts or routers, if anything.
std::optional<std::string> obstacle_to_fusing(const AdapterSpec& adapter);

// The same for what will be saved of `trained` and the adapters under it, as one of type `combined`.
std::optional<std::string> obstacle_to_loading(const AdapterSpec& trained, const FrozenModel& frozen,
                                               AdapterType combined);

}  // namespace peftrun
