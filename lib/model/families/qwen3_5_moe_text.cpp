#include "model/families/common/qwen_hybrid.hpp"

namespace peftrun::families {

Family qwen3_5_moe_text() {
  return {.names = qwen3_5_text_names(),
          .expert_targets = ExpertTargets::kByParameter,
          .has_text_class = true,
          .overflows_float16 = true,
          .read = read_qwen3_5_moe};
}

}  // namespace peftrun::families
