#pragma once

#include <cstdint>
#include <optional>

#include "config/fwd.hpp"
#include "config/origins.hpp"
#include "config/section.hpp"

namespace peftrun {

// A job's settings. Modules take the section that they need, not all of this.
struct Config {
  // Every default. The required settings are empty.
  Config();

  Section<ModelConfig> model;
  Section<TokenizerConfig> tokenizer;
  Section<AdapterConfig> adapter;
  Section<DataConfig> data;
  Section<TrainConfig> train;
  Section<EvalConfig> eval;
  Section<SweepConfig> sweep;
  Section<DistributedConfig> distributed;
  Section<OutputConfig> output;
  ObjectiveSections objectives;

  Origins origins;
  // Where the file gave a per-device batch size: the number of ranks that it was multiplied by.
  std::optional<int64_t> batch_ranks;
};

}  // namespace peftrun
