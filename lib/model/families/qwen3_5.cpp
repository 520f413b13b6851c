#include "model/families/common/qwen_hybrid.hpp"

namespace peftrun::families {

Family qwen3_5() {
  return {.config_section = "text_config",
          .names = qwen_multimodal_names(),
          .has_text_class = true,
          .overflows_float16 = true,
          .read = read_qwen3_5};
}

}  // namespace peftrun::families
