#pragma once

#include <optional>
#include <string>

namespace peftrun {

// transformers holds a block's experts fused, and PEFT adapts them so. These tell how a path on disk relates
// to that, in any family and without a model.

bool is_expert_path(const std::string& path);
bool is_router_path(const std::string& path);
// Of a path in or to a block's experts. Nemotron-H's have only up_proj and down_proj.
bool has_gated_experts(const std::string& path);

// An expert's or a router's path as Qwen spells it: "model.layers.0.mlp.experts.3.up_proj". Others stay as
// they are.
std::string common_spelling(const std::string& path);

// The tensor that holds its weight in transformers' memory: "model.layers.0.mlp.experts.gate_up_proj",
// "model.layers.0.mlp.experts.down_proj" or "model.layers.0.mlp.gate.weight".
std::optional<std::string> fused_parameter(const std::string& path);

}  // namespace peftrun
