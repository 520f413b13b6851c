#pragma once

// For headers that only pass a config or a section along.
namespace peftrun {

struct Config;

// Each is defined in config/sections/, beside the rows of the settings table that give its defaults, ranges
// and help. An empty optional stands for `auto` or for unset.
struct ModelConfig;
struct TokenizerConfig;
struct AdapterConfig;
struct DataConfig;
struct TrainConfig;
struct EvalConfig;
struct SweepConfig;
struct DistributedConfig;
struct OutputConfig;

}  // namespace peftrun
