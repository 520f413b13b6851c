#include <algorithm>

#include "model/families/common/mamba.hpp"
#include "model/ffn/scaled_gate_mlp.hpp"
#include "model/mixers/parallel_mixers.hpp"

namespace peftrun::families {
namespace {

std::vector<double> read_falcon_multipliers(const JsonFields& config, const std::string& key, size_t count) {
  std::vector<double> factors = config.numbers(key).value_or(std::vector<double>(count, 1));
  config[key].expect(factors.size() == count, fmt::format("a list of {} numbers", count));
  return factors;
}

Mamba2Config read_falcon_mamba(const Transformer& model, const JsonFields& config) {
  using Norm = Mamba2Config::Norm;
  Mamba2Config mamba =
      read_bamba_mixer(model, config, config.or_default(&JsonFields::count, "mamba_d_ssm", 1024));
  mamba.out_bias = {model.read_flag("projectors_bias", false), "projectors_bias"};
  if (model.read_flag("mamba_norm_before_gate", true)) mamba.norm = Norm::kBeforeGate;
  if (!model.read_flag("mamba_rms_norm", false)) mamba.norm = Norm::kNone;
  std::ranges::copy(read_falcon_multipliers(config, "ssm_multipliers", 5), mamba.multipliers.begin());
  return mamba;
}

ModelSpec read_falcon_h1(const Family& family, const JsonFields& config) {
  Transformer model(family, config, {.kv_heads = 8, .max_positions = 8192, .norm_epsilon = 1e-5});
  const auto multiplier = [&](const std::string& name) {
    return config.positive(name + "_multiplier").value_or(1);
  };
  model.spec.embedding_scale = multiplier("embedding");
  model.spec.scales_after_embedding = true;
  model.spec.logit_scale = multiplier("lm_head");
  model.read_attention_bias(false);
  model.attention.rule.scale *= multiplier("key");

  const std::vector<double> gate_and_down = read_falcon_multipliers(config, "mlp_multipliers", 2);
  model.layout.pre_ffn_norm = "pre_ff_layernorm";
  model.layout.ffn_scales.branch = gate_and_down[1];
  model.mlp = model.mlp_under("feed_forward", model.mlp.width);
  model.mlp.bias = {model.read_flag("mlp_bias", false), "mlp_bias"};

  const auto mamba = make_half<Mamba2>(read_falcon_mamba(model, config));
  return model.build([&](int64_t /*layer*/, LayerConfig& own) {
    own.mixer = [&, attention = own.mixer](BlockParameters& parameters) {
      return std::make_shared<ParallelMixers>(
          model.spec.hidden,
          std::vector<ParallelMixers::Branch>{
              {mamba(parameters), multiplier("ssm_in"), multiplier("ssm_out")},
              {attention(parameters), multiplier("attention_in"), multiplier("attention_out")}});
    };
    own.ffn = [&](BlockParameters& parameters) {
      return std::make_shared<ScaledGateMlp>(parameters, model.mlp, gate_and_down[0]);
    };
  });
}

}  // namespace

Family falcon_h1() { return {.names = {.final_norm = "final_layernorm"}, .read = read_falcon_h1}; }

}  // namespace peftrun::families
