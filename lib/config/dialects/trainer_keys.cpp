#include "config/dialects/trainer_keys.hpp"

#include <fmt/format.h>

#include <cmath>

namespace peftrun::config {
namespace {

// None of these changes the adapter, beyond rounding and the random order of the examples.
constexpr std::string_view kMachinery =
    // Devices and processes.
    "deepspeed fsdp* ddp* local_rank use_ipex use_mps_device tpu_* mp_parameters ray_* tp_size "
    // Kernels, memory and precision.
    "attn_implementation tf32 torch_compile* torchdynamo use_liger* liger_* use_cache "
    "torch_empty_cache_steps gradient_checkpointing_kwargs activation_checkpointing_kwargs "
    "activation_offloading bf16_full_eval fp16_full_eval fp16_opt_level fp16_backend half_precision_backend "
    "jit_mode_eval full_determinism trust_remote_code low_cpu_mem_usage "
    // Padding and loading examples.
    "pad_to_multiple_of dataloader_num_workers dataloader_pin_memory dataloader_persistent_workers "
    "dataloader_prefetch_factor dataloader_multiprocessing_context dataloader_in_order dataset_num_proc "
    "remove_unused_columns label_names group_by_length length_column_name data_seed ignore_data_skip "
    // Evaluation.
    "per_device_eval_batch_size per_gpu_eval_batch_size eval_accumulation_steps eval_delay eval_on_start "
    "eval_do_concat_batches eval_use_gather_object prediction_loss_only batch_eval_metrics include_* "
    "metric_for_best_model greater_is_better do_train do_predict "
    // Logs, trackers and the hub.
    "log_* logging_* report_to run_name project disable_tqdm debug skip_memory_metrics wandb_* trackio_* "
    "push_to_hub* hub_* "
    // Checkpoints.
    "overwrite_output_dir save_only_model save_on_each_node save_safetensors enable_jit_checkpoint "
    "restore_callback_states_from_checkpoint";

// cosine_with_min_lr takes its floor as a rate or as a share of the peak.
void translate_floor(Keys& arguments, Translation& out) {
  out.copy("train.min_rate_ratio", arguments.take("min_lr_rate"));
  const Entry floor = arguments.take("min_lr");
  if (!floor) return;
  const auto given = out.settings.find("train.learning_rate");
  const auto peak = given == out.settings.end() ? std::nullopt : parse_number(given->second.text);
  if (!peak || *peak == 0) floor->fail("it needs a learning_rate above 0 beside it; add one");
  out.set("train.min_rate_ratio", read_as(non_negative(), *floor) / *peak, *floor);
}

void translate_warmup(Keys& keys, Translation& out) {
  const Entry steps = keys.take("warmup_steps");
  const Entry ratio = keys.take("warmup_ratio");
  const bool counts_steps = steps && !(ratio && is_off(steps->node()));
  const Entry& given = counts_steps ? steps : ratio;
  if (!given) return;
  if (counts_steps) keys.pass_over(ratio);
  // Since transformers 5, warmup_steps below 1 is a share too.
  const double amount = read_as(non_negative(), *given);
  if (amount > 0 && (amount < 1 || !counts_steps)) {
    out.set("train.warmup", fmt::format("{:.15g}%", 100 * amount), *given);
  } else {
    out.copy("train.warmup", given);
  }
}

// axolotl's patience also loads the best model.
void translate_best_model(Keys& keys, Translation& out) {
  const Entry patience = keys.take("early_stopping_patience early_stopping_steps");
  const bool stops = patience && !is_off(patience->node());
  const Entry loads_best = keys.take_if_on("load_best_model_at_end");
  if (stops) out.copy("train.early_stopping", patience);
  if (loads_best || (stops && patience->key() == "early_stopping_patience"))
    out.set("output.final", "best", loads_best ? *loads_best : *patience);
  if (!stops && !loads_best) return;
  const Entry metric = keys.take("metric_for_best_model");
  const std::string name = metric ? metric->text() : "loss";
  if (metric)
    out.set("train.best_metric", name.ends_with("rewards/accuracies") ? "eval_reward_accuracy" : name,
            *metric);
  const Entry direction = keys.take("greater_is_better");
  if (direction && read_as(boolean(), *direction) == name.ends_with("loss"))
    out.errors.attempt([&] {
      refuse(*direction, "remove it: the lowest loss is best, and the highest of any other metric");
    });
}

}  // namespace

void translate_neftune(const Entry& alpha, Translation& out) {
  if (alpha && !is_off(alpha->node())) out.copy("train.neftune_alpha", alpha);
}

void translate_optimizer(Keys& keys, const Entry& name, Translation& out) {
  if (name && name->text() != "adamw_torch") {
    if (!is_listed(name->text(), "adamw* paged_adamw* ao_adamw* optimi_adamw flash_adamw"))
      out.errors.attempt([&] { refuse(*name, "peftrun trains with AdamW, so give adamw_torch"); });
    out.notices.push_back(
        fmt::format("{} runs as AdamW, with float32 state that is sharded over the ranks", name->text()));
  }
  out.copy("train.learning_rate", keys.take("learning_rate"));
  out.copy("train.weight_decay", keys.take("weight_decay"));
  out.copy("train.adam_epsilon", keys.take("adam_epsilon"));
  out.copy("train.max_grad_norm", keys.take("max_grad_norm"));
  out.copy("train.seed", keys.take("seed"));
  const double first = keys.number_or("adam_beta1", below_one(), 0.9);
  const double second = keys.number_or("adam_beta2", below_one(), 0.999);
  if (const Entry cause = keys.peek("adam_beta1 adam_beta2"))
    out.set("train.adam_betas", {first, second}, *cause);
}

void translate_schedule(Keys& keys, const Entry& name, Translation& out) {
  const std::string schedule = name ? name->text() : "";
  if (is_listed(schedule, "cosine cosine_with_min_lr cosine_with_restarts")) {
    out.set("train.schedule", "cosine", *name);
  } else if (is_listed(schedule, "constant constant_with_warmup")) {
    out.set("train.schedule", "constant", *name);
  } else if (name && schedule != "linear") {
    out.errors.attempt(
        [&] { refuse(*name, "give linear, cosine, cosine_with_min_lr, constant or constant_with_warmup"); });
    keys.take("lr_scheduler_kwargs");  // They are that schedule's.
    return translate_warmup(keys, out);
  } else {
    out.copy("train.schedule", name);
  }
  if (const Entry given = keys.take("lr_scheduler_kwargs")) {
    Keys arguments = keys.inside(*given);
    if (schedule == "cosine_with_min_lr") translate_floor(arguments, out);
    arguments.finish({{schedule == "cosine_with_restarts" ? "num_cycles=1" : "num_cycles=0.5"}});
  }
  if (schedule != "constant") return translate_warmup(keys, out);
  keys.pass_over("warmup_steps warmup_ratio");
  out.set("train.warmup", 0, *name);
}

RunLength::RunLength(Keys& keys, std::string_view epochs_key, double default_epochs, Translation& out)
    : epochs_(keys.number_or(epochs_key, non_negative(), default_epochs)),
      max_steps_(keys.take_or("max_steps", integer(-1), int64_t{-1})) {
  out.set_default("train.epochs", default_epochs);
  if (max_steps_ > 0) out.copy("train.max_steps", keys.take("max_steps"));
  // A value that is no number has been reported.
  if (const Entry epochs = keys.take(epochs_key);
      epochs && parse_number(epochs->node().text) == epochs_ && (max_steps_ <= 0 || epochs_ > 0))
    out.copy("train.epochs", epochs);
}

OrderedJson RunLength::interval(const Value& steps) const {
  const double amount = read_as(positive(), steps);
  if (amount >= 1) return read_as(integer(1), steps);
  if (max_steps_ > 0) return std::llround(std::ceil(amount * static_cast<double>(max_steps_)));
  return fmt::format("{:.15g}epoch", amount * epochs_);
}

void translate_saving(Keys& keys, const RunLength& length, Translation& out) {
  out.copy("output.dir", keys.take("output_dir"));
  if (const Entry limit = keys.take("save_total_limit"); limit && read_as(integer(-1), *limit) > 0)
    out.copy("output.keep", limit);

  const Entry given = keys.take("save_strategy");
  const std::string strategy = given ? strategy_of(*given) : "steps";
  if (strategy == "epoch") {
    out.set("output.save_every", "1epoch", *given);
  } else if (strategy == "best") {
    out.set("output.keep_best", true, *given);
  } else if (strategy == "no") {
    // A run always saves, so that it can be resumed. It then does so rarely, and keeps one checkpoint.
    out.defaults.erase("output.save_every");
    out.set("output.keep", 1, *given);
  } else if (const Entry steps = keys.take("save_steps"); steps && !is_off(steps->node())) {
    out.set("output.save_every", length.interval(*steps), *steps);
  }
  keys.pass_over("save_steps");
}

std::string strategy_of(const Value& value) {
  if (is_off(value.node())) return "no";
  return read_as(
      choice<std::string>({{"no", "no"}, {"steps", "steps"}, {"epoch", "epoch"}, {"best", "best"}}), value);
}

int64_t batch_factor(Keys& keys, std::string_view spellings, int64_t fallback) {
  constexpr int64_t kLargest = 32768;  // Two of these and a length still fit 64 bits.
  return keys.number_or(spellings, integer(1, kLargest), fallback);
}

void pass_over_trainer_keys(Keys& keys, Translation& out) {
  // "offload" and its kin recompute too.
  for (const char* name : {"gradient_checkpointing", "activation_checkpointing"}) {
    if (const Entry given = keys.take(name))
      out.set("train.gradient_checkpointing", !is_off(given->node()), *given);
  }
  if (const Entry resume = keys.take("resume_from_checkpoint")) {
    if (!parse_boolean(resume->text())) {
      out.errors.attempt([&] {
        refuse(*resume,
               "remove it, since a run resumes from its own newest checkpoint; to train on from another "
               "tool's adapter, pass adapter.init_from=FOLDER");
      });
    }
    keys.pass_over(resume);
  }
  if (const Entry given = keys.take("accelerator_config"); given && given->node().is_map()) {
    Keys accelerator = keys.inside(*given);
    if (const Entry arguments = accelerator.take("gradient_accumulation_kwargs")) {
      Keys accumulation = accelerator.inside(*arguments);
      accumulation.pass_over("adjust_scheduler sync_*");
      accumulation.finish({{"num_steps=1", "give it as gradient_accumulation_steps"}});
    }
    accelerator.pass_over("dispatch_batches even_batches use_* non_blocking");
    accelerator.finish({{"split_batches", "remove it, and pass the whole batch as train.batch_size=N"}});
  } else {
    keys.pass_over(given);
  }
  translate_best_model(keys, out);
  keys.pass_over(kMachinery);
}

}  // namespace peftrun::config
