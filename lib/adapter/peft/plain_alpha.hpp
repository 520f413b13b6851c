#pragma once

#include "adapter/adapter_spec.hpp"

// llama.cpp scales every module by lora_alpha / its tensor's rank, whatever use_rslora and alpha_pattern say.
// These give the same adapter in a form that needs neither.
namespace peftrun {

// With the alphas that give rsLoRA's scales by alpha / rank. No tensor changes.
AdapterSpec without_rslora(AdapterSpec adapter);

// Also with one alpha for all modules. B takes over the difference.
AdapterSpec with_one_alpha(AdapterSpec adapter);

}  // namespace peftrun
