#include "model/families/common/qwen_hybrid.hpp"

namespace peftrun::families {
namespace {

ModelSpec read_qwen3_next(const Family& family, const JsonFields& config) {
  Transformer model = read_qwen_hybrid(family, config, {.intermediate = 5632, .kv_heads = 2});
  DeltaNetConfig net = read_delta_net(config, model.spec.hidden);
  net.fused_by_head = true;
  model.local_mixer = make_half<GatedDeltaNet>(net);
  read_qwen_experts(model, config,
                    {.count = 512, .top_k = 10, .width = 512, .shared_width = 512, .normalizes = true});
  return model.build();
}

}  // namespace

Family qwen3_next() {
  return {.names = {.other_parts = {"mtp."}},
          .expert_targets = ExpertTargets::kByNameWithRouters,
          .read = read_qwen3_next};
}

}  // namespace peftrun::families
