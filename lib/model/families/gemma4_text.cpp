#include "model/families/common/gemma4.hpp"

namespace peftrun::families {

Family gemma4_text() {
  return {.expert_targets = ExpertTargets::kByParameter, .overflows_float16 = true, .read = read_gemma4};
}

}  // namespace peftrun::families
