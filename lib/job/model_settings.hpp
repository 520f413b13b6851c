#pragma once

#include <string>

#include "config/fwd.hpp"
#include "core/files/files.hpp"
#include "model/model_spec.hpp"

namespace peftrun {

// A codec that only checkpoints bring is `none`: nothing is quantized as it loads.
void set_quantization(ModelConfig& model, const Codec& codec);

// Gives train.router_aux_loss: auto its value, from the config.json in `folder`.
void adopt_router_loss(Config& config, const ModelSpec& model, const fs::path& folder);

// Refuses the settings that this model cannot honour, and gives the config the quantization of a checkpoint
// that has its own.
void fit_config_to_model(Config& config, const ModelSpec& model, bool trains);

// `placed` is the device's fastest type, or the one that the config asks for.
at::ScalarType compute_type_for(const Config& config, const ModelSpec& model, at::ScalarType placed);

// Of the config.json in `folder`, without the keys that saving a model again changes.
std::string config_fingerprint(const fs::path& folder);

}  // namespace peftrun
