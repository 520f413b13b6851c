#include "model/families/common/gemma.hpp"

namespace peftrun::families {
namespace {

ModelSpec read_gemma3_text(const Family& family, const JsonFields& config) {
  Transformer model = read_gemma3_decoder(family, config);
  model.spec.logit_cap = read_softcap(config, "final_logit_softcapping", std::nullopt);
  return model.build();
}

}  // namespace

Family gemma3_text() { return {.overflows_float16 = true, .read = read_gemma3_text}; }

}  // namespace peftrun::families
