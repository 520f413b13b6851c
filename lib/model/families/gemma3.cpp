#include "model/families/common/gemma.hpp"

namespace peftrun::families {
namespace {

ModelSpec read_gemma3(const Family& family, const JsonFields& config) {
  // transformers caps the logits only in the model for text alone.
  return read_gemma3_decoder(family, config).build();
}

}  // namespace

Family gemma3() {
  return {.config_section = "text_config",
          .names = llava_names(),
          .overflows_float16 = true,
          .read = read_gemma3};
}

}  // namespace peftrun::families
