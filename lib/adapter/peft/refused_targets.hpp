#pragma once

#include <string>

#include "model/family.hpp"

namespace peftrun {

constexpr const char* kMambaOutput = "LoRA on Mamba-2's out_proj";

// Whether PEFT raises an error for a LoRA on this module. mamba-ssm's training kernel reads out_proj's weight
// itself and would skip the update, so PEFT refuses that name in some model types, even for inference.
inline bool is_refused_by_peft(const Family& family, const std::string& path) {
  return (family.model_type == "falcon_h1" || family.model_type == "nemotron_h") &&
         path.ends_with(".out_proj");
}

}  // namespace peftrun
