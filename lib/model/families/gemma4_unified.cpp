#include "model/families/common/gemma4.hpp"

namespace peftrun::families {

Family gemma4_unified() {
  return {.config_section = "text_config",
          .names = gemma4_multimodal_names(),
          .overflows_float16 = true,
          .read = read_gemma4_unified};
}

}  // namespace peftrun::families
