#pragma once

#include "config/dialects/translation.hpp"

// The keys that axolotl and TRL both have from transformers' Trainer.
namespace peftrun::config {

// The rate, the betas, decay, clipping and the seed. `name` is the optimizer's.
void translate_optimizer(Keys& keys, const Entry& name, Translation& out);

void translate_neftune(const Entry& alpha, Translation& out);

// The schedule and its warmup.
void translate_schedule(Keys& keys, const Entry& name, Translation& out);

// How long the run is, which also gives a meaning to intervals that are a share of it.
class RunLength {
 public:
  RunLength(Keys& keys, std::string_view epochs_key, double default_epochs, Translation& out);

  // Of `eval_steps` or `save_steps`.
  OrderedJson interval(const Value& steps) const;

 private:
  double epochs_;
  int64_t max_steps_;
};

// The output folder, and which checkpoints are written and kept.
void translate_saving(Keys& keys, const RunLength& length, Translation& out);

// A strategy, such as eval_strategy, as `no`, `steps`, `epoch` or `best`.
std::string strategy_of(const Value& value);

int64_t batch_factor(Keys& keys, std::string_view spellings, int64_t fallback);

// Answers for the Trainer's keys that are left, apart from those in kTrainerLacking.
void pass_over_trainer_keys(Keys& keys, Translation& out);

constexpr Lacking kTrainerLacking{
    "label_smoothing_factor dataloader_drop_last auto_find_batch_size optim_args "
    "optim_target_modules adafactor average_tokens_across_devices=true parallelism_config"};

}  // namespace peftrun::config
