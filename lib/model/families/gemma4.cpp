#include "model/families/common/gemma4.hpp"

namespace peftrun::families {

Family gemma4() {
  return {.config_section = "text_config",
          .names = gemma4_multimodal_names(),
          .expert_targets = ExpertTargets::kByParameter,
          .overflows_float16 = true,
          .read = read_gemma4};
}

}  // namespace peftrun::families
