#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

// A job's settings. Defaults, ranges and help live in the settings table, which fills these in.
// An empty optional stands for `auto` or for unset.
namespace peftrun {

enum class Quantization { kNf4, kFp4, kInt8, kNone };
enum class Precision { kAuto, kBFloat16, kFloat16, kFloat32 };
enum class AdapterType { kLora, kDora, kSsf };
enum class RowFormat { kAuto, kTokens, kChat, kAlpaca, kCompletion, kText, kPreference };
enum class TrainOn { kResponses, kLastResponse, kAll, kCompletions, kMessages };
enum class TooLong { kAuto, kTruncate, kDrop, kSplit };
enum class Reasoning { kKeep, kDrop };
enum class Objective { kSft, kDpo };
enum class DpoLoss { kSigmoid, kIpo };
enum class Schedule { kCosine, kLinear, kConstant };
enum class DeviceChoice { kAuto, kCuda, kCpu };
enum class Offload { kAuto, kNone, kWeights, kActivations, kBoth };
enum class KernelChoice { kFast, kReference };

constexpr bool learns_prompts(TrainOn train_on) {
  return train_on == TrainOn::kAll || train_on == TrainOn::kMessages;
}

// As model.quantization spells them, in the enum's order.
constexpr std::array kQuantizationNames{"nf4", "fp4", "int8", "none"};
constexpr const char* name_of(Quantization quantization) {
  return kQuantizationNames.at(static_cast<size_t>(quantization));
}

struct Interval {
  enum class Unit { kSteps, kSeconds, kEpochs };
  Unit unit{};
  double amount{};
};

struct ModelConfig {
  std::string path;
  std::string revision;
  Quantization quantization{};
  bool double_quant{};
  Precision dtype{};
  std::vector<std::string> base_adapters;
};

struct TokenizerConfig {
  std::optional<std::string> path;
  std::optional<std::string> chat_template;
  std::string template_args;  // A JSON object.
  std::optional<std::string> template_date;
  std::vector<std::string> add_tokens;
  std::optional<std::string> bos_token;
  std::optional<std::string> eos_token;
};

// Which layers get an adapter.
struct Targets {
  enum class Kind { kAllLinear, kNames, kRegex };
  Kind kind{};
  std::vector<std::string> names;  // Endings of module paths.
  std::string regex;               // Over the whole module path.
};

struct AdapterConfig {
  AdapterType type{};
  int64_t rank{};
  double alpha{};
  double dropout{};
  bool rslora{};
  Targets targets;
  std::vector<std::string> modules_to_save;
  std::optional<std::string> init_from;
};

using Columns = std::map<std::string, std::string>;  // Our field's name -> the file's.

// One of `count` disjoint parts of a source's rows.
struct DataShard {
  int64_t index = 0;
  int64_t count = 1;
};

struct DataSource {
  std::string path;
  std::optional<RowFormat> format;  // Unset: data.format.
  std::optional<Columns> columns;   // Unset: data.columns.
  // These are empty when unset.
  std::string subset;
  std::string split;               // As config/split.hpp reads it.
  std::vector<std::string> files;  // Patterns, within a folder or a hub data set.
  std::string revision;
  std::string sample_by;  // What a row of a text file is.
  double fraction = 1;
  DataShard shard;
  std::map<std::string, std::string> compose;  // Our field's name -> a Jinja template over the file's fields.
};

// At most one of the three is set.
struct EvalData {
  std::vector<DataSource> sources;
  std::optional<double> share;   // Of the training rows, held out.
  std::optional<int64_t> count;  // Likewise.
};

struct DataConfig {
  std::vector<DataSource> train;
  EvalData eval;
  RowFormat format{};
  Columns columns;
  std::vector<std::string> ignore;  // Fields of a row that are left unread; "*" stands for all others.
  TrainOn train_on{};
  Reasoning reasoning{};
  bool empty_system{};
  std::optional<int64_t> max_length;
  TooLong too_long{};
  bool shuffle{};
};

struct Warmup {
  bool is_share{};  // `amount` is a share of all steps, not a number of steps.
  double amount{};
};

struct TrainConfig {
  Objective objective{};
  int64_t batch_size{};  // Not used when batch_tokens is set.
  std::optional<int64_t> batch_tokens;
  std::optional<int64_t> micro_batch_tokens;
  std::optional<bool> gradient_checkpointing;
  double epochs{};
  std::optional<int64_t> max_steps;
  double learning_rate{};  // With `auto` resolved.
  Schedule schedule{};
  double min_rate_ratio{};
  Warmup warmup;
  std::optional<int64_t> max_warmup_steps;
  double weight_decay{};
  std::array<double, 2> adam_betas{};
  double adam_epsilon{};
  double max_grad_norm{};  // 0 turns clipping off.
  double loraplus_ratio{};
  double router_aux_loss{};
  std::optional<Interval> eval_every;
  uint64_t seed{};
};

struct DpoConfig {
  double beta{};
  DpoLoss loss{};
  double label_smoothing{};
};

struct ShardOver {
  enum class Kind { kAll, kNode, kRanks };
  Kind kind{};
  int ranks{};
};

struct DistributedConfig {
  DeviceChoice device{};
  ShardOver shard_over;
  Offload offload{};
  KernelChoice kernels{};
  double timeout_seconds{};
};

struct OutputConfig {
  std::string dir;
  Interval save_every;
  int64_t keep{};
  bool keep_best{};
  bool merged{};
};

struct Config {
  ModelConfig model;
  TokenizerConfig tokenizer;
  AdapterConfig adapter;
  DataConfig data;
  TrainConfig train;
  DpoConfig dpo;
  DistributedConfig distributed;
  OutputConfig output;

  // For each dotted key that the user set, where: "config.yaml:12" or "the command line".
  std::map<std::string, std::string> origins;
  // Where the file gave a batch for each device: the number of ranks that it was multiplied by.
  std::optional<int64_t> batch_ranks;
};

}  // namespace peftrun
