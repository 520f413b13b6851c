#include "model/families/gemma.hpp"

namespace peftrun::families {
namespace {

ModelSpec read_gemma3(const Family& family, const JsonFields& config) {
  // transformers caps the logits only in the model for text alone.
  return read_gemma3_decoder(family, config).build();
}

}  // namespace

Family gemma3() {
  return {.config_section = "text_config",
          .names = {.prefix = "model.language_model.",
                    .respellings = {{"model.language_model.", "language_model.model.", true},
                                    {"lm_head", "language_model.lm_head", true}},
                    .other_parts = {"vision_tower", "multi_modal_projector"}},
          .overflows_float16 = true,
          .read = read_gemma3};
}

}  // namespace peftrun::families
