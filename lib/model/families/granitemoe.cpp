#include "model/families/common/granite.hpp"

namespace peftrun::families {
namespace {

ModelSpec read_granitemoe(const Family& family, const JsonFields& config) {
  Transformer model(family, config, {.max_positions = 2048});
  model.read_attention_bias(false);
  read_granite_multipliers(model, config);
  read_granite_experts(model);
  return model.build();
}

}  // namespace

Family granitemoe() {
  return {.names = granite_expert_names(),
          .expert_targets = ExpertTargets::kByParameter,
          .read = read_granitemoe};
}

}  // namespace peftrun::families
