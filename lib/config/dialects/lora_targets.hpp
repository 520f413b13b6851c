#pragma once

#include "config/dialects/translation.hpp"

// The layers that PEFT adapts for axolotl and TRL. Call these after adapter.modules_to_save is translated.
namespace peftrun::config {

// PEFT's choice for each family, where a file names no layers.
constexpr const char* kPeftTargets = "q_proj|v_proj|qkv_proj|c_attn|query_key_value";

// A regex for the layers that are nn.Linear in transformers 5, which fused experts and most routers are not.
std::string plain_linear_layers(const Translation& out);

// `lora_target_modules`. One value alone is `all-linear`, a name if it looks like one, or else a regex.
void translate_targets(const Entry& targets, Translation& out);

// The same, with what `lora_target_linear` adds and `peft_layers_to_transform` leaves.
void translate_axolotl_targets(Keys& keys, Translation& out);

}  // namespace peftrun::config
