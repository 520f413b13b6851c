#include "config/config.hpp"

#include "config/sections/adapter.hpp"
#include "config/sections/data.hpp"
#include "config/sections/distributed.hpp"
#include "config/sections/eval.hpp"
#include "config/sections/model.hpp"
#include "config/sections/output.hpp"
#include "config/sections/tokenizer.hpp"
#include "config/sections/train.hpp"
#include "config/settings.hpp"
#include "config/sweep.hpp"

namespace peftrun {

Config::Config()
    : model(ModelConfig()),
      tokenizer(TokenizerConfig()),
      adapter(AdapterConfig()),
      data(DataConfig()),
      train(TrainConfig()),
      eval(EvalConfig()),
      sweep(SweepConfig()),
      distributed(DistributedConfig()),
      output(OutputConfig()) {
  for (const config::Setting& setting : config::settings()) {
    if (setting.fallback.empty() || setting.fallback == config::kRequired) continue;
    setting.read(config::parse_yaml_value(setting.fallback, "the default", setting.key), *this);
  }
}

}  // namespace peftrun
