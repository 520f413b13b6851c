#include "model/mixers/gated_delta_net.hpp"

#include "core/error.hpp"

namespace peftrun {

GatedDeltaNet::GatedDeltaNet(BlockParameters& parameters, const DeltaNetConfig& config) : config_(config) {
  const int64_t values = config.value_heads * config.value_size;
  const int64_t qkv = 2 * config.key_heads * config.key_size + values;
  in_ = config.fused_by_head
            ? parameters.linears({"linear_attn.in_proj_qkvz", "linear_attn.in_proj_ba"}, config.hidden,
                                 {qkv + values, 2 * config.value_heads}, Module::Part::kMixer)
            : parameters.linears({"linear_attn.in_proj_qkv", "linear_attn.in_proj_z", "linear_attn.in_proj_b",
                                  "linear_attn.in_proj_a"},
                                 config.hidden, {qkv, values, config.value_heads, config.value_heads},
                                 Module::Part::kMixer);
  conv_ = parameters.tensor("linear_attn.conv1d.weight", {qkv, 1, config.conv_width});
  a_log_ = parameters.tensor("linear_attn.A_log", {config.value_heads});
  dt_bias_ = parameters.tensor("linear_attn.dt_bias", {config.value_heads});
  norm_ = parameters.norm("linear_attn.norm", config.value_size, {.epsilon = parameters.norms().epsilon});
  out_ = parameters.linears({"linear_attn.out_proj"}, values, {config.hidden}, Module::Part::kMixer);
}

Tensor GatedDeltaNet::forward(const Tensor& /*x*/, const BlockCall& /*call*/) const {
  throw RunError("the gated delta net has no kernels yet");
}

std::unique_ptr<Cache> GatedDeltaNet::new_cache() const { return nullptr; }
int64_t GatedDeltaNet::cache_elements(int64_t /*tokens*/) const { return 0; }
Flops GatedDeltaNet::flops() const { return {config_.hidden}; }
void GatedDeltaNet::count_memory(const BlockParameters& /*parameters*/, MemoryLedger& /*ledger*/) const {}

}  // namespace peftrun
