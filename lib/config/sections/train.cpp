#include "config/sections/train.hpp"

#include <fmt/format.h>

#include "config/objectives.hpp"
#include "config/sections/sections.hpp"
#include "core/strings.hpp"

namespace peftrun::config {
namespace {

Type<std::string> objective() {
  std::vector<std::string> names;
  for (const ObjectiveInfo& info : all_objectives()) names.emplace_back(info.name);
  return {alternatives(names), names_schema(names),
          [=](const Value& value) { return names[find_choice(value, names)]; }};
}

// "`sft`: supervised fine-tuning; `dpo`: ..."
std::string for_each_objective(std::string_view ObjectiveInfo::* text) {
  std::vector<std::string> parts;
  for (const ObjectiveInfo& info : all_objectives())
    parts.push_back(fmt::format("`{}`: {}", info.name, info.*text));
  return join(parts, "; ");
}

// `auto` follows train.objective, which is read before it.
Binding learning_rate() {
  const Type<std::optional<double>> type = or_auto(non_negative());
  return {type.allowed, type.schema,
          [read = type.read](const Value& value, Config& config) {
            config.train->learning_rate =
                read(value).value_or(default_learning_rate(config.train->objective));
          },
          [](const Config& config) { return OrderedJson(config.train->learning_rate); }};
}

Type<double> router_loss() {
  const Type<std::optional<double>> type = or_auto(non_negative());
  return {
      type.allowed, type.schema,
      [read = type.read](const Value& value) { return read(value).value_or(kModelsRouterLoss); },
      [](double weight) { return weight == kModelsRouterLoss ? OrderedJson("auto") : OrderedJson(weight); }};
}

// As in transformers, the prefix may be left out.
Type<std::string> metric_name() {
  Type<std::string> type = text("a metric's name, such as eval_loss or eval_exact_match");
  type.read = [](const Value& value) {
    return (value.text().starts_with("eval_") ? "" : "eval_") + value.text();
  };
  return type;
}

}  // namespace

std::vector<Setting> train_settings() {
  using S = TrainConfig;
  const auto in = [](auto member, const auto& type) { return field(&Config::train, member, type); };
  return {
      {"train.objective", "sft", in(&S::objective, objective()),
       for_each_objective(&ObjectiveInfo::description) + "."},
      {"train.batch_size", "16", in(&S::batch_size, integer(1)),
       "The global batch size: examples in an optimizer step, over all GPUs; under GRPO, prompts. Gradient "
       "accumulation makes up "
       "what does not fit at once."},
      {"train.batch_tokens", "", in(&S::batch_tokens, or_unset(integer(1))),
       "The global batch size in tokens, in place of `batch_size`."},
      {"train.micro_batch_tokens", "auto", in(&S::micro_batch_tokens, or_auto(integer(1))),
       "The micro-batch size: tokens that a GPU computes at once. Packing fills it without padding or "
       "attention across examples.",
       Effect::kKeepsResult},
      {"train.gradient_checkpointing", "auto", in(&S::gradient_checkpointing, or_auto(boolean())),
       "Gradient checkpointing: recomputes activations in the backward pass to save memory.",
       Effect::kKeepsResult},
      {"train.epochs", "1", in(&S::epochs, positive(1e6)),
       "Passes over the data; a fraction rounds up to a step."},
      {"train.max_steps", "", in(&S::max_steps, or_unset(integer(1))),
       "The number of optimizer steps; it wins over `epochs`."},
      {"train.learning_rate", "auto", learning_rate(),
       "The peak learning rate. `auto` goes by the objective (" +
           for_each_objective(&ObjectiveInfo::learning_rate) + ")."},
      {"train.schedule", "cosine",
       in(&S::schedule, choice<Schedule>({{"cosine", Schedule::kCosine},
                                          {"linear", Schedule::kLinear},
                                          {"constant", Schedule::kConstant}})),
       "The learning rate schedule after the warmup."},
      {"train.min_rate_ratio", "0.0", in(&S::min_rate_ratio, below_one()),
       "The share of the peak learning rate that `cosine` and `linear` fall to."},
      {"train.warmup", "3%", in(&S::warmup, warmup()),
       "The learning rate warmup: how long the rise to the peak takes."},
      {"train.max_warmup_steps", "", in(&S::max_warmup_steps, or_unset(integer(0))),
       "Caps a warmup that is given as a share."},
      {"train.weight_decay", "0.0", in(&S::weight_decay, non_negative()), "AdamW's decoupled weight decay."},
      {"train.adam_betas", "[0.9, 0.999]", in(&S::adam_betas, betas()), "The decay of AdamW's two moments."},
      {"train.adam_epsilon", "1e-8", in(&S::adam_epsilon, positive()), "Added to AdamW's denominator."},
      {"train.max_grad_norm", "1.0", in(&S::max_grad_norm, non_negative()),
       "Gradient clipping by the global norm; 0 turns it off."},
      {"train.loraplus_ratio", "1.0", in(&S::loraplus_ratio, positive()),
       "B's learning rate over A's (LoRA+)."},
      {"train.neftune_alpha", "0", in(&S::neftune_alpha, non_negative()),
       "NEFTune: in training, adds uniform noise of up to this over sqrt(length x hidden size) to the "
       "embeddings."},
      {"train.router_aux_loss", "0.0", in(&S::router_aux_loss, router_loss()),
       "The coefficient of a mixture of experts' load-balancing loss; `auto` is the model's "
       "own."},
      {"train.eval_every", "", in(&S::eval_every, or_unset(interval())),
       "How often `data.eval` is evaluated, besides at the start and the end. Unset, `early_stopping` and "
       "`output.final: best` make it every tenth of the run.",
       Effect::kKeepsResult},
      {"train.early_stopping", "", in(&S::early_stopping, or_unset(integer(1))),
       "The patience: the run ends after so many evaluations in a row that do not improve `best_metric`."},
      {"train.best_metric", "eval_loss", in(&S::best_metric, metric_name()),
       "What the best step and a sweep's best trial go by: the lowest `eval_loss`, or the highest of any "
       "other. Under GRPO the default is `eval_reward`. It is fixed only under `early_stopping` or "
       "`output.final: best`.",
       Effect::kKeepsResult},
      {"train.seed", "42", in(&S::seed, seed()),
       "The random seed of initialization, dropout, shuffling, sampling and the validation split."},
  };
}

}  // namespace peftrun::config
