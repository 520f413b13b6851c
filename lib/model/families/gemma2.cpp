#include "model/families/common/gemma.hpp"

namespace peftrun::families {
namespace {

ModelSpec read_gemma2(const Family& family, const JsonFields& config) {
  Transformer model = read_gemma(family, config, {.max_positions = 8192}, 2);
  model.attention.rule.cap = read_softcap(config, "attn_logit_softcapping", 50);
  model.spec.logit_cap = read_softcap(config, "final_logit_softcapping", 30);
  return model.build();
}

}  // namespace

Family gemma2() { return {.read = read_gemma2}; }

}  // namespace peftrun::families
