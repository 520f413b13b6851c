#include "config/settings.hpp"

#include "config/no_max_length.hpp"
#include "config/types.hpp"

namespace peftrun::config {
namespace {

constexpr Effect kKeepsResult = Effect::kKeepsResult;

template <typename Section, typename T>
Binding field(Section Config::* section, T Section::* member, const Type<T>& type) {
  return {
      type.allowed, type.schema,
      [=, read = type.read](const Value& value, Config& config) { config.*section.*member = read(value); },
      [=, write = type.write](const Config& config) { return write(config.*section.*member); }};
}

// `auto` follows train.objective, which is read before it.
Binding learning_rate() {
  const Type<std::optional<double>> type = or_auto(non_negative());
  return {type.allowed, type.schema,
          [read = type.read](const Value& value, Config& config) {
            config.train.learning_rate = read(value).value_or(default_learning_rate(config.train.objective));
          },
          [](const Config& config) { return OrderedJson(config.train.learning_rate); }};
}

Type<double> router_loss() {
  const Type<std::optional<double>> type = or_auto(non_negative());
  return {
      type.allowed, type.schema,
      [read = type.read](const Value& value) { return read(value).value_or(kModelsRouterLoss); },
      [](double weight) { return weight == kModelsRouterLoss ? OrderedJson("auto") : OrderedJson(weight); }};
}

Type<int64_t> length_or_none() {
  const Type<int64_t> type = integer(2);
  return {
      "none, or " + type.allowed, any_of({R"({"const": "none"})", type.schema}),
      [read = type.read](const Value& value) { return value.text() == "none" ? kNoMaxLength : read(value); },
      [](int64_t length) { return length == kNoMaxLength ? OrderedJson("none") : OrderedJson(length); }};
}

std::vector<Setting> model_settings() {
  using S = ModelConfig;
  const auto named = [](Quantization quantization) { return std::pair(name_of(quantization), quantization); };
  const auto in = [](auto member, const auto& type) { return field(&Config::model, member, type); };
  return {
      {"model.path", kRequired, in(&S::path, path("a folder or a hub id")),
       "The base model. An adapter here means its base, with the adapter first in `base_adapters`."},
      {"model.revision", "main", in(&S::revision, text("a branch, a tag or a commit")),
       "The version of a hub model."},
      {"model.quantization", "nf4",
       in(&S::quantization, choice<Quantization>({named(Quantization::kNf4), named(Quantization::kFp4),
                                                  named(Quantization::kInt8), named(Quantization::kNone)})),
       "How the frozen base's linear layers are stored. A checkpoint that is already quantized keeps its "
       "own."},
      {"model.double_quant", "true", in(&S::double_quant, boolean()),
       "Also quantizes the scales of nf4 and fp4."},
      {"model.dtype", "auto",
       in(&S::dtype, choice<Precision>({{"auto", Precision::kAuto},
                                        {"bfloat16", Precision::kBFloat16},
                                        {"float16", Precision::kFloat16},
                                        {"float32", Precision::kFloat32}})),
       "The type of the computation; `auto` is the device's fastest."},
      {"model.base_adapters", "[]",
       in(&S::base_adapters, list_of("a list of folders or hub ids", path("a folder or a hub id"))),
       "Earlier adapters, frozen, that the new one is trained on top of."},
  };
}

std::vector<Setting> tokenizer_settings() {
  using S = TokenizerConfig;
  const auto in = [](auto member, const auto& type) { return field(&Config::tokenizer, member, type); };
  return {
      {"tokenizer.path", "", in(&S::path, or_unset(path("a folder or a hub id"))),
       "Unset: the tokenizer of the adapter being built on, else the model's."},
      {"tokenizer.chat_template", "", in(&S::chat_template, or_unset(chat_template())),
       "Unset: the tokenizer's own. [Chat templates](chat.md) lists the names."},
      {"tokenizer.template_args", "{}", in(&S::template_args, template_arguments()),
       "Further variables for the template."},
      {"tokenizer.template_date", "", in(&S::template_date, or_unset(date())),
       "The day that the template takes for today. Unset: the day on which the run first started."},
      {"tokenizer.add_tokens", "[]", in(&S::add_tokens, list_of("a list of tokens", text("a token"))),
       "New tokens. Their rows start at the mean, and are trained."},
      {"tokenizer.bos_token", "", in(&S::bos_token, or_unset(text("a token"))),
       "Replaces the BOS token; one that is new is added."},
      {"tokenizer.eos_token", "", in(&S::eos_token, or_unset(text("a token"))),
       "Replaces the EOS token; one that is new is added."},
  };
}

std::vector<Setting> adapter_settings() {
  using S = AdapterConfig;
  const auto in = [](auto member, const auto& type) { return field(&Config::adapter, member, type); };
  return {
      {"adapter.type", "lora",
       in(&S::type,
          choice<AdapterType>(
              {{"lora", AdapterType::kLora}, {"dora", AdapterType::kDora}, {"ssf", AdapterType::kSsf}})),
       "DoRA also trains a magnitude for each output; SSF only a scale and a shift."},
      {"adapter.rank", "16", in(&S::rank, integer(1, 65536)), "The rank of the update BA."},
      {"adapter.alpha", "32", in(&S::alpha, positive()), "The update is scaled by alpha / rank."},
      {"adapter.dropout", "0.0", in(&S::dropout, below_one()),
       "The share of the adapter's inputs that is dropped."},
      {"adapter.rslora", "false", in(&S::rslora, boolean()), "Scales by alpha / sqrt(rank) instead."},
      {"adapter.targets", "all-linear", in(&S::targets, targets()),
       "The layers that get an adapter. A regex must match a layer's whole path, as in PEFT."},
      {"adapter.modules_to_save", "[]",
       in(&S::modules_to_save, list_of("a list of name endings", text("a module's name"))),
       "Modules that are trained in full, such as `embed_tokens` and `lm_head`."},
      {"adapter.init_from", "", in(&S::init_from, or_unset(path("a folder or a hub id"))),
       "An adapter to go on training. It gives the type, rank, alpha, rslora, targets and saved modules."},
  };
}

std::vector<Setting> data_settings() {
  using S = DataConfig;
  const auto in = [](auto member, const auto& type) { return field(&Config::data, member, type); };
  return {
      {"data.train", kRequired, in(&S::train, data_sources()), "The rows to train on."},
      {"data.eval", "", in(&S::eval, eval_data()),
       "The rows to evaluate on. A share or a count is held out."},
      {"data.format", "auto", in(&S::format, row_format()), "`auto` decides from each file's first row."},
      {"data.columns", "{}", in(&S::columns, columns()), "For a file whose fields have other names."},
      {"data.ignore", "[]", in(&S::ignore, list_of("a list of field names, or '*'", text("a field's name"))),
       "Fields of the rows to leave unread. `'*'` stands for all that the row format does not name."},
      {"data.train_on", "responses",
       in(&S::train_on, choice<TrainOn>({{"responses", TrainOn::kResponses},
                                         {"last_response", TrainOn::kLastResponse},
                                         {"all", TrainOn::kAll},
                                         {"completions", TrainOn::kCompletions},
                                         {"messages", TrainOn::kMessages}})),
       "Every answer of a conversation, its last one, or all tokens. `completions` is all but a `prompt` "
       "field. `messages` is all but the template's headers."},
      {"data.reasoning", "keep",
       in(&S::reasoning, choice<Reasoning>({{"keep", Reasoning::kKeep}, {"drop", Reasoning::kDrop}})),
       "`drop` trains answers without their reasoning."},
      {"data.empty_system", "false", in(&S::empty_system, boolean()),
       "Gives an empty system message to a conversation that has none, if the template has that role."},
      {"data.max_length", "auto", in(&S::max_length, or_auto(length_or_none())),
       "Tokens in a row; `auto` is 2048, or the model's limit if that is less. `none` keeps every row "
       "whole."},
      {"data.too_long", "auto",
       in(&S::too_long, choice<TooLong>({{"auto", TooLong::kAuto},
                                         {"split", TooLong::kSplit},
                                         {"truncate", TooLong::kTruncate},
                                         {"drop", TooLong::kDrop}})),
       "`auto` splits text and tokens rows into several, and drops the others."},
      {"data.shuffle", "true", in(&S::shuffle, boolean()),
       "A new order each epoch; otherwise the files' order."},
  };
}

std::vector<Setting> train_settings() {
  using S = TrainConfig;
  const auto in = [](auto member, const auto& type) { return field(&Config::train, member, type); };
  return {
      {"train.objective", "sft",
       in(&S::objective, choice<Objective>({{"sft", Objective::kSft}, {"dpo", Objective::kDpo}})),
       "Supervised fine-tuning, or direct preference optimization on pairs."},
      {"train.batch_size", "16", in(&S::batch_size, integer(1)),
       "Examples in an optimizer step, over all ranks together."},
      {"train.batch_tokens", "", in(&S::batch_tokens, or_unset(integer(1))),
       "Tokens in an optimizer step, in place of `batch_size`."},
      {"train.micro_batch_tokens", "auto", in(&S::micro_batch_tokens, or_auto(integer(1))),
       "Tokens that a rank computes at once.", kKeepsResult},
      {"train.gradient_checkpointing", "auto", in(&S::gradient_checkpointing, or_auto(boolean())),
       "Recomputes activations to save memory.", kKeepsResult},
      {"train.epochs", "1", in(&S::epochs, positive(1e6)),
       "Passes over the data; a fraction rounds up to a step."},
      {"train.max_steps", "", in(&S::max_steps, or_unset(integer(1))),
       "The number of steps; it wins over `epochs`."},
      {"train.learning_rate", "auto", learning_rate(),
       "The peak rate; `auto` is 2e-4 for `sft`, and 5e-6 for `dpo`."},
      {"train.schedule", "cosine",
       in(&S::schedule, choice<Schedule>({{"cosine", Schedule::kCosine},
                                          {"linear", Schedule::kLinear},
                                          {"constant", Schedule::kConstant}})),
       "The rate's course after the warm-up."},
      {"train.min_rate_ratio", "0.0", in(&S::min_rate_ratio, below_one()),
       "The share of the peak rate that `cosine` and `linear` fall to."},
      {"train.warmup", "3%", in(&S::warmup, warmup()), "How long the rate takes to rise to its peak."},
      {"train.max_warmup_steps", "", in(&S::max_warmup_steps, or_unset(integer(0))),
       "Caps a warm-up that is given as a share."},
      {"train.weight_decay", "0.0", in(&S::weight_decay, non_negative()), "AdamW's decoupled decay."},
      {"train.adam_betas", "[0.9, 0.999]", in(&S::adam_betas, betas()), "The decay of AdamW's two moments."},
      {"train.adam_epsilon", "1e-8", in(&S::adam_epsilon, positive()), "Added to AdamW's denominator."},
      {"train.max_grad_norm", "1.0", in(&S::max_grad_norm, non_negative()),
       "Clips the gradient's global norm; 0 turns clipping off."},
      {"train.loraplus_ratio", "1.0", in(&S::loraplus_ratio, positive()),
       "B's learning rate over A's (LoRA+)."},
      {"train.router_aux_loss", "0.0", in(&S::router_aux_loss, router_loss()),
       "The coefficient of the loss that spreads tokens evenly over a model's experts; `auto` is the model's "
       "own."},
      {"train.eval_every", "", in(&S::eval_every, or_unset(interval())),
       "How often `data.eval` is scored, besides at the start and the end.", kKeepsResult},
      {"train.seed", "42", in(&S::seed, seed()),
       "Keys the initial values, dropout, the order and the hold-out."},
  };
}

std::vector<Setting> dpo_settings() {
  using S = DpoConfig;
  const auto in = [](auto member, const auto& type) { return field(&Config::dpo, member, type); };
  return {
      {"dpo.beta", "0.1", in(&S::beta, positive()),
       "A higher value keeps the model closer to the reference."},
      {"dpo.loss", "sigmoid",
       in(&S::loss, choice<DpoLoss>({{"sigmoid", DpoLoss::kSigmoid}, {"ipo", DpoLoss::kIpo}})),
       "`ipo` pulls the margin per token towards 1 / (2 beta)."},
      {"dpo.label_smoothing", "0.0", in(&S::label_smoothing, below_one()),
       "The share of pairs taken to be the wrong way round: below 0.5, and for `sigmoid` only."},
  };
}

std::vector<Setting> distributed_settings() {
  using S = DistributedConfig;
  const auto in = [](auto member, const auto& type) { return field(&Config::distributed, member, type); };
  return {
      {"distributed.device", "auto",
       in(&S::device,
          choice<DeviceChoice>(
              {{"auto", DeviceChoice::kAuto}, {"cuda", DeviceChoice::kCuda}, {"cpu", DeviceChoice::kCpu}})),
       "Where the ranks compute.", kKeepsResult},
      {"distributed.shard_over", "all", in(&S::shard_over, shard_over()),
       "The ranks that share one copy of the base; 1 keeps a whole copy on each.", kKeepsResult},
      {"distributed.offload", "auto",
       in(&S::offload, choice<Offload>({{"auto", Offload::kAuto},
                                        {"none", Offload::kNone},
                                        {"weights", Offload::kWeights},
                                        {"activations", Offload::kActivations},
                                        {"both", Offload::kBoth}})),
       "What is kept in host memory.", kKeepsResult},
      {"distributed.kernels", "fast",
       in(&S::kernels,
          choice<KernelChoice>({{"fast", KernelChoice::kFast}, {"reference", KernelChoice::kReference}})),
       "`reference` uses plain LibTorch ops, to rule a kernel out.", kKeepsResult},
      {"distributed.timeout", "10m", in(&S::timeout_seconds, duration()),
       "The job ends if a rank is silent or makes no progress for this long.", kKeepsResult},
  };
}

std::vector<Setting> output_settings() {
  using S = OutputConfig;
  const auto in = [](auto member, const auto& type) { return field(&Config::output, member, type); };
  return {
      {"output.dir", "", in(&S::dir, path("a folder")),
       "Unset: `outputs/NAME` for a config called `NAME.yaml`.", kKeepsResult},
      {"output.save_every", "15m", in(&S::save_every, interval()),
       "How often a checkpoint is saved, besides at the end.", kKeepsResult},
      {"output.keep", "2", in(&S::keep, integer(1)), "How many of the newest checkpoints are kept.",
       kKeepsResult},
      {"output.keep_best", "false", in(&S::keep_best, boolean()),
       "Also saves and keeps the checkpoint with the lowest evaluation loss.", kKeepsResult},
      {"output.merged", "false", in(&S::merged, boolean()),
       "Also merges the adapter into a plain model, in `merged/`.", kKeepsResult},
  };
}

}  // namespace

std::span<const Setting> settings() {
  static const std::vector<Setting> table = [] {
    std::vector<Setting> all;
    for (const auto section : {model_settings, tokenizer_settings, adapter_settings, data_settings,
                               train_settings, dpo_settings, distributed_settings, output_settings}) {
      for (Setting& setting : section()) all.push_back(std::move(setting));
    }
    return all;
  }();
  return table;
}

const Setting* find_setting(std::string_view key) {
  const auto found = std::ranges::find(settings(), key, &Setting::key);
  return found == settings().end() ? nullptr : &*found;
}

double default_learning_rate(Objective objective) { return objective == Objective::kDpo ? 5e-6 : 2e-4; }

Config default_config() {
  Config config;
  for (const Setting& setting : settings()) {
    if (setting.fallback.empty() || setting.fallback == kRequired) continue;
    setting.read(parse_yaml_value(setting.fallback, "the default", setting.key), config);
  }
  return config;
}

}  // namespace peftrun::config
