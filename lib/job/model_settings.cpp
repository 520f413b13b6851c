#include "job/model_settings.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "config/config.hpp"
#include "config/objectives.hpp"
#include "config/sections/data.hpp"
#include "config/sections/distributed.hpp"
#include "config/sections/model.hpp"
#include "config/sections/train.hpp"
#include "config/values/rows.hpp"
#include "core/console/log.hpp"
#include "core/json_fields.hpp"
#include "core/sha256.hpp"

namespace peftrun {
namespace {

void adopt_quantization(Config& config, const StoredFormat& stored) {
  const ModelConfig model = *config.model;
  set_quantization(*config.model, *stored.codec);
  log::info("{} is already quantized, as {}, and loads as it is", model.path, stored.describe());
  if (const std::string unapplied = stored.unapplied(); !unapplied.empty())
    log::info("its config also quantizes {}, which is not applied: only the weights are quantized",
              unapplied);
  for (const auto& [key, differs] :
       {std::pair{"model.quantization", config.model->quantization != model.quantization},
        {"model.double_quant", config.model->double_quant != model.double_quant}}) {
    if (differs && config.origins.contains(key))
      log::warn("{} does not apply to a checkpoint that is already quantized; it runs on the stored weights",
                describe_key(config.origins, key));
  }
}

}  // namespace

void set_quantization(ModelConfig& model, const Codec& codec) {
  const auto* name = std::ranges::find(kQuantizationNames, codec.name);
  model.quantization = name == kQuantizationNames.end()
                           ? Quantization::kNone
                           : static_cast<Quantization>(name - kQuantizationNames.begin());
  model.double_quant = codec.double_quant.value_or(model.double_quant);
}

void adopt_router_loss(Config& config, const ModelSpec& model, const fs::path& folder) {
  constexpr double kUsualWeight = 0.001;  // transformers' default.
  double& weight = config.train->router_aux_loss;
  if (weight != kModelsRouterLoss) return;
  weight =
      model.experts == 0
          ? 0
          : JsonFields::read(folder / "config.json").number("router_aux_loss_coef").value_or(kUsualWeight);
}

void fit_config_to_model(Config& config, const ModelSpec& model, bool trains) {
  if (model.quantized) adopt_quantization(config, *model.quantized);
  if (trains && config.train->router_aux_loss > 0 && model.experts == 0) {
    throw InputError("{}: this {} model has no experts; remove the setting",
                     describe_key(config.origins, "train.router_aux_loss"), model.family->model_type);
  }
  if (config.distributed->expert_units.value_or(0) > 0 && model.experts == 0 && !needs_of(config).teacher) {
    throw InputError("{}: this {} model has no experts; remove the setting",
                     describe_key(config.origins, "distributed.expert_units"), model.family->model_type);
  }
  if (model.ropes.empty() && config.data->max_length == kNoMaxLength) {
    log::info("this model has learned only {} positions, so that is data.max_length", model.max_positions);
    config.data->max_length = model.max_positions;
  }
  if (model.ropes.empty() && config.data->max_length.value_or(0) > model.max_positions) {
    throw InputError("{}: this model has learned only {} positions; lower it to that",
                     describe_key(config.origins, "data.max_length"), model.max_positions);
  }
}

at::ScalarType compute_type_for(const Config& config, const ModelSpec& model, at::ScalarType placed) {
  if (placed != at::kHalf || !model.family->overflows_float16) return placed;
  if (config.model->dtype == Precision::kAuto) {
    log::info("{} models overflow float16, so this one computes in float32", model.family->model_type);
    return at::kFloat;
  }
  log::warn("{}: the published {} models overflow float16; use bfloat16 or float32",
            describe_key(config.origins, "model.dtype"), model.family->model_type);
  return placed;
}

std::string config_fingerprint(const fs::path& folder) {
  Json config = read_json_object(folder / "config.json");
  for (const char* key : {"transformers_version", "_name_or_path", "use_cache"}) config.erase(key);
  Sha256 hash;
  hash.add(config.dump());
  return hash.finish();
}

}  // namespace peftrun
