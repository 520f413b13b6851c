#include "model/families/common/llama4.hpp"

namespace peftrun::families {

Family llama4() {
  Family family = llama4_family();
  family.config_section = "text_config";
  family.names = llava_names();
  family.names.other_parts = {"vision_model", "multi_modal_projector"};
  family.keeps_saved_names = true;
  return family;
}

}  // namespace peftrun::families
